#include "engines/data/prompt_order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "engines/support/random.h"

namespace troupe {
namespace {

/// A keyed permutation of the numbers of `2 * half_bits` bits.
std::uint64_t feistel(std::uint64_t value, unsigned half_bits, std::uint64_t key) {
  constexpr std::uint64_t rounds = 8;
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  std::uint64_t left = value >> half_bits;
  std::uint64_t right = value & mask;
  for (std::uint64_t round = 0; round < rounds; ++round) {
    left = std::exchange(right, left ^ (random_bits({key, round, right}) & mask));
  }
  return (left << half_bits) | right;
}

std::uint64_t permute(std::uint64_t index, std::uint64_t size, std::uint64_t key) {
  constexpr unsigned min_half_bits = 3;  // Narrower halves mix poorly.
  const unsigned half_bits = std::max(min_half_bits, static_cast<unsigned>(std::bit_width(size) + 1) / 2);
  // Cycle walking: repeating the permutation until the index is in range gives a permutation of the range.
  index = feistel(index, half_bits, key);
  while (index >= size) index = feistel(index, half_bits, key);
  return index;
}

}  // namespace

GroupId PromptOrder::at(std::int64_t position) const {
  const std::int64_t epoch = position / rows;
  const std::int64_t index = position % rows;
  if (!shuffle) return {.epoch = epoch, .row = index};
  const std::uint64_t key = random_bits({seed, static_cast<std::uint64_t>(epoch)});
  return {.epoch = epoch, .row = static_cast<std::int64_t>(permute(index, rows, key))};
}

}  // namespace troupe
