#pragma once

#include "engines/data/raw_row.h"
#include "engines/data/text_stream.h"

namespace troupe {

/// Visits the rows of JSON Lines, of a JSON array, or of indented objects one after another. It splits rows without
/// parsing them. Returns the name of the format that it found.
const char* read_json_rows(TextStream& text, const RowVisitor& visit);

}  // namespace troupe
