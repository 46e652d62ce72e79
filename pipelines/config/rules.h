#pragma once

#include <optional>
#include <string>

#include "pipelines/config/config.h"

namespace troupe {

/// True if a config must give `key`.
bool is_required(const std::string& key, Purpose purpose);

/// Fills in the settings that follow from others.
void derive_settings(Config& config);

/// Refuses settings that are fine alone but cannot work together.
void check_combinations(const Config& config, Purpose purpose, Diagnostics& diagnostics);

/// Why `key` can have no effect in this run, if it cannot.
std::optional<std::string> why_unused(const std::string& key, const Config& config);

}  // namespace troupe
