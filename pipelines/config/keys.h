#pragma once

#include <string>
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

}  // namespace troupe
