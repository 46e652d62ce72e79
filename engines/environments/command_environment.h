#pragma once

#include <memory>

#include "engines/environments/environment.h"

namespace troupe {

/// A child process that speaks the JSON Lines protocol of docs/environments.md. It starts with the first episode.
std::shared_ptr<Environment> make_command_environment(const EnvironmentSettings& settings);

}  // namespace troupe
