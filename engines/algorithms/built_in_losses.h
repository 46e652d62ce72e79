#pragma once

#include <memory>

#include "engines/algorithms/loss_registry.h"

namespace troupe {

// PPO, GSPO, CISPO and importance sampling are each a `PolicyLoss`. They differ in how they use the ratio to the
// proximal policy.

/// Clips each token's ratio where that raises the loss.
std::shared_ptr<Loss> make_ppo_loss(const LossSettings& settings);

/// Clips as PPO does, but uses the geometric mean of a response's ratios.
std::shared_ptr<Loss> make_gspo_loss(const LossSettings& settings);

/// Weights the log-probability by the clipped ratio, so that a clipped token keeps a gradient.
std::shared_ptr<Loss> make_cispo_loss(const LossSettings& settings);

/// Weights the advantage by the ratio, without clipping.
std::shared_ptr<Loss> make_importance_sampling_loss(const LossSettings& settings);

// DPPO and M2PO use the ratio to the sampler, and drop tokens where the others would clip or correct them.

/// Drops a token whose probability has moved by more than the clip range, the way that its advantage pushes.
std::shared_ptr<Loss> make_dppo_loss(const LossSettings& settings);

/// Drops the tokens that `mark_for_m2po` has marked.
std::shared_ptr<Loss> make_m2po_loss(const LossSettings& settings);

/// The negative log-probability, for supervised training.
std::shared_ptr<Loss> make_cross_entropy_loss(const LossSettings& settings);

/// Bradley-Terry's, on responses that come as a chosen and then a rejected one. A response's score is the option `beta`
/// times the sum of its unmasked outputs, less any `reference_logprobs`. With those it is DPO. Weights only mask.
std::shared_ptr<Loss> make_preference_loss(const LossSettings& settings);

/// Half the squared error to `returns`, or that of the value clipped around `old_values` where it is larger.
std::shared_ptr<Loss> make_value_loss(const LossSettings& settings);

}  // namespace troupe
