#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>

#include "engines/environments/environment.h"

namespace troupe {

/// A child process that speaks the JSON Lines protocol of docs/environments.md. It starts with the first episode.
std::shared_ptr<Environment> make_command_environment(const EnvironmentSettings& settings);

/// What a command or an agent is told of an episode at its start, but for any saved state.
nlohmann::ordered_json episode_fields(const EpisodeStart& start, const Options& options);

}  // namespace troupe
