#pragma once

#include <memory>

#include "engines/algorithms/loss_registry.h"

namespace troupe {

/// Decoupled PPO: clips against the proximal policy, and weights each token by that policy's truncated ratio to the
/// sampler's. Reads `advantages` and `sampler_logprobs`, and `proximal_logprobs` if it is there.
std::shared_ptr<Loss> make_ppo_loss(const LossSettings& settings);

/// Half the squared error to `returns`, or that of the value clipped around `old_values` where it is larger.
std::shared_ptr<Loss> make_value_loss(const LossSettings& settings);

}  // namespace troupe
