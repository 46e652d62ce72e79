#pragma once

#include <nlohmann/json_fwd.hpp>

#include "pipelines/config/yaml.h"

namespace troupe {

/// For values that have no declared types, and so take YAML's. Throws InputError where YAML's versions disagree about a
/// number, or JSON cannot hold the value.
nlohmann::ordered_json yaml_to_json(const YamlValue& value);

}  // namespace troupe
