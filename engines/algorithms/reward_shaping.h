#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "messages/training.h"

namespace troupe {

/// Moves all rewards onto unmasked tokens, since estimators skip the others. A masked token's reward goes to the last
/// unmasked one before it, or else to the first after it.
std::vector<float> rewards_on_unmasked(std::span<const float> earned, std::span<const std::uint8_t> mask);

/// DAPO's overlong penalty: 0 for a response that leaves `buffer` of `max_length` tokens unused, rising to `factor` at
/// `max_length`.
double overlong_penalty(std::int64_t length, std::int64_t max_length, std::int64_t buffer, double factor);

/// One token's estimate of the KL from the policy to the reference, given log(policy / reference).
double kl_estimate(KlEstimator estimator, double log_ratio);

}  // namespace troupe
