#pragma once

#include <cstdint>

namespace troupe {

enum class Decay : std::uint8_t { constant, linear, cosine };

/// A linear warm-up, then a decay that would reach zero one step after the last. It has no state to save.
struct Schedule {
  Decay decay = Decay::constant;
  std::int64_t warmup_steps = 0;

  /// Multiplies the learning rate at `step`, which counts from 1.
  [[nodiscard]] double factor(std::int64_t step, std::int64_t total_steps) const;
};

}  // namespace troupe
