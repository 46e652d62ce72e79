#pragma once

#include <optional>
#include <string>

#include "messages/weights.h"

/// What every driver checks before it saves.
namespace troupe {

std::optional<std::string> checkpoint_name_problem(const std::string& name);

/// Reading weights that are not finite then throws RoleError, which fails the save and keeps the checkpoints before it.
TrainerState with_finite_weights(TrainerState state, const char* role);

}  // namespace troupe
