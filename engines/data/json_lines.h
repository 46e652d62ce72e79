#pragma once

#include <string>

#include "engines/data/load_prompts.h"
#include "engines/data/row.h"

namespace troupe {

/// Visits each line that is not blank. A numeric label is given as the file spells it, so that no digit is lost.
void visit_json_lines(const std::string& path, const DataSettings& settings, const RowVisitor& visit);

}  // namespace troupe
