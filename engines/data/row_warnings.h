#pragma once

#include <string_view>
#include <vector>

#include "engines/data/row.h"

namespace troupe {

/// What is probably a mistake in a row that can be used all the same, with the remedy.
std::vector<std::string_view> row_warnings(const Row& row);

}  // namespace troupe
