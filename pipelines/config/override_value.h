#pragma once

#include <string>

#include "pipelines/config/yaml.h"

namespace troupe {

/// The value of `key=text` on the command line. It is YAML only where it is null, one quoted text, or a list or a map
/// that the key could take. Anything else is text, kept whole. Throws YamlError.
YamlValue read_override_value(const std::string& key, const std::string& text);

}  // namespace troupe
