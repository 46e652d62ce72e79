#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "pipelines/config/fields.h"

namespace troupe {

struct Key {
  std::string name;
  Field field;
  std::string help;
};

/// Every key, section by section, bound to the members of `config`. Defaults are those members' own.
std::vector<Key> bind_keys(Config& config);

/// True for a key that Troupe's interface reserves for a feature that this version lacks.
bool is_planned_key(std::string_view key);

}  // namespace troupe
