#pragma once

#include <string>
#include <string_view>

#include "engines/text/jinja/value.h"

namespace troupe::jinja {

/// Python's `format(value, specification)`, as in `.2f`, `>8` or `,d`.
std::string format_value(const Value& value, std::string_view specification);

/// Python's `pattern % values`.
std::string interpolate(std::string_view pattern, const Value& values);

}  // namespace troupe::jinja
