#pragma once

#include <memory>

#include "engines/algorithms/loss_registry.h"

namespace troupe {

/// The Tinker server's stand-in for the hosted loss of that name: REINFORCE with masked importance weights and centred
/// scores, plus `kl_coef` times an estimate, k1 or k3, of KL(sampler, policy).
std::shared_ptr<Loss> make_stable_reinforce_loss(const LossSettings& settings);

}  // namespace troupe
