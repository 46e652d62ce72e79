#pragma once

#include <cstdint>
#include <initializer_list>

namespace troupe {

/// Hashes coordinates, such as (seed, epoch, row, sample), to 64 random bits with SplitMix64's finaliser.
/// Having no state, a stream does not depend on timing, on batching or on the standard library.
constexpr std::uint64_t random_bits(std::initializer_list<std::uint64_t> coordinates) {
  std::uint64_t state = 0;
  for (const std::uint64_t coordinate : coordinates) {
    state += 0x9e3779b97f4a7c15ULL + coordinate;
    state = (state ^ (state >> 30U)) * 0xbf58476d1ce4e5b9ULL;
    state = (state ^ (state >> 27U)) * 0x94d049bb133111ebULL;
    state ^= state >> 31U;
  }
  return state;
}

/// In [0, 1).
constexpr double random_uniform(std::initializer_list<std::uint64_t> coordinates) {
  return static_cast<double>(random_bits(coordinates) >> 11U) * 0x1.0p-53;
}

}  // namespace troupe
