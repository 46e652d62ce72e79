#include "messages/packing.h"

#include <msgpack/object.hpp>
#include <msgpack/pack.hpp>
#include <msgpack/unpack.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace troupe {
namespace {

static_assert(std::endian::native == std::endian::little, "float vectors travel as little-endian bytes");

constexpr std::size_t max_depth = 16;
constexpr char float64_marker = '\xcb';

void check_size(std::size_t size) {
  if (size > max_message_bytes) {
    throw CodecError("a message may have at most " + std::to_string(max_message_bytes) + " bytes");
  }
}

std::uint32_t length(std::size_t size) {
  check_size(size);
  return static_cast<std::uint32_t>(size);
}

const msgpack::object::union_type& expect(const msgpack::object& object, msgpack::type::object_type type,
                                          const char* name) {
  if (object.type != type) throw CodecError(std::string("expected ") + name);
  return object.via;
}

bool refer_to_input(msgpack::type::object_type /*type*/, std::size_t /*size*/, void* /*context*/) {
  return true;
}

msgpack::object_handle unpack_whole(std::string_view bytes) {
  // Nothing has more parts than the input has bytes, so a false length cannot ask for much memory.
  const std::size_t most = bytes.size();
  const msgpack::unpack_limit limit(most, most, most, most, 0, max_depth);
  try {
    std::size_t end = 0;
    auto handle = msgpack::unpack(bytes.data(), bytes.size(), end, refer_to_input, nullptr, limit);
    if (end != bytes.size()) throw CodecError("bytes are left after the message");
    return handle;
  } catch (const msgpack::unpack_error& error) {
    throw CodecError(std::string("malformed MessagePack: ") + error.what());
  }
}

template <class Number>
std::vector<Number> numbers_in(const msgpack::object& object, const std::string& kind) {
  const auto& binary = expect(object, msgpack::type::BIN, (kind + " as bytes").c_str()).bin;
  if (binary.size % sizeof(Number) != 0) throw CodecError("the bytes are not a whole number of " + kind);
  std::vector<Number> values(binary.size / sizeof(Number));
  if (!values.empty()) std::memcpy(values.data(), binary.ptr, binary.size);
  return values;
}

}  // namespace

void Packer::nil() {
  msgpack::packer(*this).pack_nil();
}

void Packer::boolean(bool value) {
  msgpack::packer packer(*this);
  value ? packer.pack_true() : packer.pack_false();
}

void Packer::integer(std::int64_t value) {
  msgpack::packer(*this).pack_int64(value);
}

void Packer::natural(std::uint64_t value) {
  msgpack::packer(*this).pack_uint64(value);
}

// The library writes whole numbers as integers, which loses the sign of -0.
void Packer::real(double value) {
  auto big_endian = std::bit_cast<std::array<char, sizeof value>>(value);
  std::ranges::reverse(big_endian);
  write(&float64_marker, 1);
  write(big_endian.data(), big_endian.size());
}

void Packer::text(std::string_view value) {
  msgpack::packer(*this).pack_str(length(value.size()));
  write(value.data(), value.size());
}

void Packer::floats(std::span<const float> values) {
  msgpack::packer(*this).pack_bin(length(values.size_bytes()));
  write(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

void Packer::shorts(std::span<const std::uint16_t> values) {
  msgpack::packer(*this).pack_bin(length(values.size_bytes()));
  write(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

void Packer::begin_array(std::size_t size) {
  msgpack::packer(*this).pack_array(length(size));
}

void Packer::begin_map(std::size_t size) {
  msgpack::packer(*this).pack_map(length(size));
}

void Packer::write(const char* data, std::size_t size) {
  check_size(bytes_.size() + size);
  bytes_.append(data, size);
}

bool Packed::is_nil() const {
  return object_->type == msgpack::type::NIL;
}

bool Packed::boolean() const {
  return expect(*object_, msgpack::type::BOOLEAN, "true or false").boolean;
}

std::int64_t Packed::integer() const {
  if (object_->type == msgpack::type::NEGATIVE_INTEGER) return object_->via.i64;
  const std::uint64_t value = expect(*object_, msgpack::type::POSITIVE_INTEGER, "an integer").u64;
  if (!std::in_range<std::int64_t>(value)) throw CodecError("the integer is out of range");
  return static_cast<std::int64_t>(value);
}

std::uint64_t Packed::natural() const {
  return expect(*object_, msgpack::type::POSITIVE_INTEGER, "an integer of 0 or more").u64;
}

double Packed::real() const {
  return expect(*object_, msgpack::type::FLOAT64, "a 64-bit float").f64;
}

std::string_view Packed::text() const {
  const auto& text = expect(*object_, msgpack::type::STR, "a string").str;
  return {text.ptr, text.size};
}

std::vector<float> Packed::floats() const {
  return numbers_in<float>(*object_, "floats");
}

std::vector<std::uint16_t> Packed::shorts() const {
  return numbers_in<std::uint16_t>(*object_, "16-bit integers");
}

std::vector<Packed> Packed::array() const {
  const auto& array = expect(*object_, msgpack::type::ARRAY, "an array").array;
  std::vector<Packed> items;
  items.reserve(array.size);
  for (const msgpack::object& item : std::span(array.ptr, array.size)) items.emplace_back(item);
  return items;
}

std::vector<std::pair<std::string_view, Packed>> Packed::map() const {
  const auto& map = expect(*object_, msgpack::type::MAP, "a map").map;
  std::vector<std::pair<std::string_view, Packed>> entries;
  entries.reserve(map.size);
  for (const auto& entry : std::span(map.ptr, map.size)) entries.emplace_back(Packed(entry.key).text(), entry.val);
  return entries;
}

void parse_packed(std::string_view bytes, const std::function<void(Packed)>& read) {
  check_size(bytes.size());
  const msgpack::object_handle handle = unpack_whole(bytes);
  read(Packed(handle.get()));
}

}  // namespace troupe
