#pragma once

#include <string>

#include "engines/data/data_settings.h"
#include "engines/data/raw_row.h"
#include "engines/data/text_stream.h"

namespace troupe {

/// Visits the rows of CSV or TSV, with each cell as text, or null if it is empty. The keys in `settings` show which
/// line is the header and what separates the cells; `usual_separator` settles a tie. Returns what it found, in words.
std::string read_table_rows(TextStream& text, char usual_separator, const DataSettings& settings,
                            const RowVisitor& visit);

}  // namespace troupe
