#pragma once

#include <nlohmann/json.hpp>

#include "pipelines/rl/rollout.h"

/// A group's work as a checkpoint's loop.json holds it.
namespace troupe {

/// An object, to which the caller may add.
nlohmann::json write_rollout(const Rollout& work);

/// Throws std::logic_error or a JSON exception for damage.
Rollout read_rollout(const nlohmann::json& json);

}  // namespace troupe
