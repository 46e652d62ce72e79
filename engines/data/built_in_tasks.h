#pragma once

#include <string>
#include <string_view>

#include "engines/data/row.h"

namespace troupe {

inline constexpr std::string_view built_in_prefix = "builtin:";

/// Visits the rows of `builtin:NAME` or `builtin:NAME:eval`, which are the same in every run.
void visit_built_in_task(const std::string& source, const RowVisitor& visit);

}  // namespace troupe
