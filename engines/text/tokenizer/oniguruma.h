#pragma once

#include <string_view>

#include "engines/text/unicode/regex.h"

namespace troupe {

/// Reads a pattern as Oniguruma does, which is what `tokenizers` uses. The result has no groups. Throws InputError,
/// which names the construct, for whatever PCRE2 cannot be made to match alike.
Regex from_oniguruma(std::string_view pattern);

}  // namespace troupe
