#pragma once

#include <set>
#include <string>
#include <string_view>

#include "engines/data/data_settings.h"

namespace troupe {

/// `text` without the white space, no-break spaces and byte-order marks around it.
std::string_view unpadded(std::string_view text);

/// Trimmed and in lower case, with `_` for each space: "Ground Truth " gives "ground_truth".
std::string plain_name(std::string_view name);

/// Whether two keys or column names have the same `plain_name`.
bool same_name(std::string_view first, std::string_view second);

/// "image", "video" or "audio" if a column of this plain name may hold one, as `decoded_image` may. Otherwise empty.
std::string_view media_kind(std::string_view name);

/// The plain names of the columns that the settings' keys and the prompt template may read.
std::set<std::string> names_in_use(const DataSettings& settings);

}  // namespace troupe
