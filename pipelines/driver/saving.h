#pragma once

#include <optional>
#include <string>

#include "messages/weights.h"

/// What every driver checks before it saves.
namespace troupe {

std::optional<std::string> checkpoint_name_problem(const std::string& name);

/// Wraps the weights so that reading a NaN or an infinity throws RoleError. That fails the save, and keeps the earlier
/// checkpoints.
TrainerState with_finite_weights(TrainerState state, const char* role);

}  // namespace troupe
