#include "engines/algorithms/reward_shaping.h"

#include <algorithm>
#include <cmath>

#include "engines/algorithms/bounds.h"

namespace troupe {

std::vector<float> rewards_on_unmasked(std::span<const float> earned, std::span<const std::uint8_t> mask) {
  std::vector<float> rewards(mask.size());
  std::size_t holder = 0;
  while (holder < mask.size() && mask[holder] == 0) ++holder;
  if (holder == mask.size()) return rewards;
  for (std::size_t t = 0; t < mask.size(); ++t) {
    if (mask[t] != 0) holder = t;
    rewards[holder] += earned[t];
  }
  return rewards;
}

double overlong_penalty(std::int64_t length, std::int64_t max_length, std::int64_t buffer, double factor) {
  const std::int64_t excess = length - (max_length - buffer);
  return buffer > 0 && excess > 0 ? factor * static_cast<double>(excess) / static_cast<double>(buffer) : 0.0;
}

double kl_estimate(KlEstimator estimator, double log_ratio) {
  if (estimator == KlEstimator::k1) return log_ratio;
  if (estimator == KlEstimator::k2) return 0.5 * log_ratio * log_ratio;
  const double bounded = std::clamp(log_ratio, -bound::log_ratio, bound::log_ratio);
  return std::min(std::expm1(-bounded) + bounded, bound::k3);
}

}  // namespace troupe
