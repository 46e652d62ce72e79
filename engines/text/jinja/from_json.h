#pragma once

#include <nlohmann/json_fwd.hpp>

#include "engines/text/jinja/value.h"

namespace troupe::jinja {

/// Each null becomes `null`. Throws InputError past the limits on a value's size and depth.
Value from_json(const nlohmann::ordered_json& source, const Value& null = nullptr, int depth = 0);

}  // namespace troupe::jinja
