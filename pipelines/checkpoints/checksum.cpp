#include "pipelines/checkpoints/checksum.h"

#define XXH_INLINE_ALL
#include <fmt/format.h>
#include <xxhash.h>

#include <cerrno>
#include <fstream>
#include <system_error>
#include <vector>

#include "engines/support/interrupt.h"

namespace troupe {

struct Checksum::State {
  XXH3_state_t hash;
};

Checksum::Checksum() : state_(std::make_unique<State>()) {
  XXH3_128bits_reset(&state_->hash);
}

Checksum::~Checksum() = default;

void Checksum::add(std::string_view bytes) {
  XXH3_128bits_update(&state_->hash, bytes.data(), bytes.size());
}

void Checksum::add_field(std::string_view bytes) {
  add(std::to_string(bytes.size()) + ":");
  add(bytes);
}

std::string Checksum::text() const {
  const XXH128_hash_t sum = XXH3_128bits_digest(&state_->hash);
  return fmt::format("{:016x}{:016x}", sum.high64, sum.low64);
}

std::string checksum_of(std::string_view bytes) {
  Checksum sum;
  sum.add(bytes);
  return sum.text();
}

std::string checksum_of_file(const std::filesystem::path& path) {
  Checksum sum;
  std::vector<char> block(std::size_t{1} << 18U);
  std::ifstream stream(path, std::ios::binary);
  while (stream.read(block.data(), std::ssize(block)).gcount() > 0) {
    throw_if_interrupted();
    sum.add({block.data(), static_cast<std::size_t>(stream.gcount())});
  }
  if (!stream.eof()) throw std::system_error(errno, std::generic_category(), path.string());
  return sum.text();
}

}  // namespace troupe
