#pragma once

#include <msgpack/object_fwd_decl.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace troupe {

/// CAF cannot carry a message of about 2 GB.
inline constexpr std::size_t max_message_bytes = std::size_t{1} << 30U;

/// A message is malformed, too large, or of another wire version.
class CodecError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Appends MessagePack values to a string.
class Packer {
 public:
  void nil();
  void boolean(bool value);
  void integer(std::int64_t value);
  void natural(std::uint64_t value);
  void real(double value);
  void text(std::string_view value);
  void floats(std::span<const float> values);          ///< As one binary value, little-endian.
  void shorts(std::span<const std::uint16_t> values);  ///< Likewise.
  void begin_array(std::size_t size);
  void begin_map(std::size_t size);

  /// Adds raw bytes; msgpack::packer writes through this.
  void write(const char* data, std::size_t size);

  [[nodiscard]] std::string take() && { return std::move(bytes_); }

 private:
  std::string bytes_;
};

/// A view of one parsed value. Reading it as what it is not throws CodecError.
class Packed {
 public:
  explicit Packed(const msgpack::object& object) : object_(&object) {}

  [[nodiscard]] bool is_nil() const;
  [[nodiscard]] bool boolean() const;
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] std::uint64_t natural() const;
  [[nodiscard]] double real() const;
  [[nodiscard]] std::string_view text() const;
  [[nodiscard]] std::vector<float> floats() const;
  [[nodiscard]] std::vector<std::uint16_t> shorts() const;
  [[nodiscard]] std::vector<Packed> array() const;
  [[nodiscard]] std::vector<std::pair<std::string_view, Packed>> map() const;

 private:
  const msgpack::object* object_;
};

/// Parses `bytes`, which must be exactly one value. The view lasts as long as the call to `read`.
void parse_packed(std::string_view bytes, const std::function<void(Packed)>& read);

}  // namespace troupe
