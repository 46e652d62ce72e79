#pragma once

#include <string>

#include "pipelines/config/config.h"

namespace troupe {

/// Registers the config's secrets, so that they are masked wherever a message repeats them.
void register_config_secrets(const Config& config);

/// A command line's argument with a mask in place of each byte that may be part of a secret.
std::string without_secrets(const std::string& argument);

}  // namespace troupe
