#pragma once

#include <string>
#include <vector>

namespace troupe {

/// A phrase for each key that two resolved configs both have, with different values. Only numbers are quoted in it,
/// since other values may hold credentials. Text that is not YAML gives none.
std::vector<std::string> changed_settings(const std::string& before, const std::string& now);

}  // namespace troupe
