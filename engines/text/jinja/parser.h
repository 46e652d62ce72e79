#pragma once

#include <string_view>

#include "engines/text/jinja/syntax.h"

namespace troupe::jinja {

/// Throws InputError, naming the line, for a mistake or for syntax that is not supported.
Block parse(std::string_view source);

}  // namespace troupe::jinja
