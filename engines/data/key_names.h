#pragma once

#include <string>
#include <string_view>

namespace troupe {

/// Without the white space, no-break spaces and byte-order marks around it.
std::string_view unpadded(std::string_view text);

/// Trimmed and in lower case, with `_` for each space: "Ground Truth " gives "ground_truth".
std::string plain_name(std::string_view name);

/// Whether two keys or column names have one plain name.
bool same_name(std::string_view first, std::string_view second);

}  // namespace troupe
