#pragma once

#include <string>
#include <string_view>

#include "engines/data/data_settings.h"
#include "engines/data/raw_row.h"

namespace troupe {

inline constexpr std::string_view built_in_prefix = "builtin:";

/// Visits the rows of `builtin:NAME` or `builtin:NAME:eval`, which are the same in every run.
/// They have the prompt key and the label key of `settings`.
void read_built_in_task(const std::string& source, const DataSettings& settings, const RowVisitor& visit);

}  // namespace troupe
