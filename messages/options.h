#pragma once

#include <map>
#include <string>

namespace troupe {

/// A section's `options:` map, for a component that a user registers. Values are as they were written; nested keys are
/// joined with dots.
using Options = std::map<std::string, std::string>;

}  // namespace troupe
