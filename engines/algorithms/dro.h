#pragma once

#include <memory>

#include "engines/algorithms/loss_registry.h"

namespace troupe {

/// Direct reward optimisation: the policy gradient, with `options["beta"]` times half the squared log-ratio to the
/// proximal policy as a penalty. Only the Tinker server uses it, since it needs `proximal_logprobs`, which its clients
/// send.
std::shared_ptr<Loss> make_dro_loss(const LossSettings& settings);

}  // namespace troupe
