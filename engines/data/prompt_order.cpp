#include "engines/data/prompt_order.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <ranges>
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

struct SourceTurn {
  std::size_t source = 0;
  std::int64_t number = 0;  ///< How many turns that source has had before.
};

/// A source's turn n is due at (n + 1/2) / weight, as in Sainte-Laguë's method, and turns go in the order in which they
/// are due. The count starts from a time shortly before `position`, so it takes no longer for a late one.
SourceTurn turn_at(const std::vector<SourceShare>& sources, std::int64_t position) {
  double total = 0.0;
  for (const SourceShare& source : sources) total += source.weight;
  const double start = static_cast<double>(std::max<std::int64_t>(0, position - 2 * std::ssize(sources))) / total;
  std::vector<std::int64_t> turns(sources.size());
  std::ranges::transform(sources, turns.begin(),
                         [start](const SourceShare& source) { return std::llround(start * source.weight); });
  const auto due = [&](std::size_t source) {
    return (static_cast<double>(turns[source]) + 0.5) / sources[source].weight;
  };
  for (std::int64_t taken = std::reduce(turns.begin(), turns.end());; ++taken) {
    const std::size_t next = std::ranges::min(std::views::iota(std::size_t{0}, sources.size()), {}, due);
    if (taken == position) return {.source = next, .number = turns[next]};
    ++turns[next];
  }
}

}  // namespace

GroupId PromptOrder::at(std::int64_t position) const {
  if (!sources.empty()) {
    const auto [source, number] = turn_at(sources, position);
    const PromptOrder own{.rows = sources[source].rows, .seed = random_bits({seed, source}), .shuffle = shuffle};
    GroupId group = own.at(number);
    for (std::size_t earlier = 0; earlier < source; ++earlier) group.row += sources[earlier].rows;
    return group;
  }
  const std::int64_t epoch = position / rows;
  const std::int64_t index = position % rows;
  if (!shuffle) return {.epoch = epoch, .row = index};
  const std::uint64_t key = random_bits({seed, static_cast<std::uint64_t>(epoch)});
  return {.epoch = epoch, .row = static_cast<std::int64_t>(permute(index, rows, key))};
}

}  // namespace troupe
