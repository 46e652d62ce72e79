#pragma once

#include <string>
#include <vector>

namespace troupe {

/// The settings that differ between two rendered configs, each with both its values, as in "run.steps from 2 to 3".
/// Secrets are masked. It is empty if `before` cannot be read.
std::vector<std::string> changed_settings(const std::string& before, const std::string& now);

}  // namespace troupe
