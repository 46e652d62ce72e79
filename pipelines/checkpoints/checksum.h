#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace troupe {

/// XXH128, as `xxh128sum` prints it. It finds accidents, not forgeries, and is many times faster than a disk.
class Checksum {
 public:
  Checksum();
  ~Checksum();

  void add(std::string_view bytes);

  /// Adds the bytes with their length, so that no other way to split the same bytes gives the same sum.
  void add_field(std::string_view bytes);

  [[nodiscard]] std::string text() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

std::string checksum_of(std::string_view bytes);

/// Throws std::system_error, or Interrupted.
std::string checksum_of_file(const std::filesystem::path& path);

}  // namespace troupe
