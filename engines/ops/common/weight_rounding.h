#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "engines/ops/common/basics.h"

/// Chooses how a tensor of weights is rounded to bf16. Weights that lie near bf16 numbers, as those of a bf16
/// checkpoint do, take the thresholds of `dither_factor`. Weights that are spread evenly between those numbers show
/// their updates under any thresholds, so they go to the nearest, whose error has half the variance.
namespace troupe::weight_rounding {

/// The distance between the weights that are looked at. It is odd, so that it does not follow one column.
constexpr Index stride(Index count) {
  return count / 16384 | 1;
}

/// These take a number or a tensor. This one tells whether the low bits lie in the middle half of their interval.
auto is_midway(const auto& bits) {
  const auto low = bits & 0xffff;
  return (low > 0x4000) & (low < 0xc000);
}

/// An even spread has half of its weights midway, and one that was saved in fp16 has three eighths.
auto is_spread(const auto& midway, const auto& nonzero) {
  return (nonzero >= 64) & (midway * 20 >= nonzero * 9);
}

inline bool takes_nearest(std::span<const float> weights) {
  Index midway = 0;
  Index nonzero = 0;
  for (Index at = 0; at < std::ssize(weights); at += stride(std::ssize(weights))) {
    const auto bits = std::bit_cast<std::uint32_t>(weights[at]);
    midway += is_midway(bits);
    nonzero += bits != 0 ? 1 : 0;
  }
  return is_spread(midway, nonzero) != 0;
}

}  // namespace troupe::weight_rounding
