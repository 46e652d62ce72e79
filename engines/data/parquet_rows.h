#pragma once

#include <string>

#include "engines/data/raw_row.h"

namespace troupe {

/// Visits the rows of a Parquet file, a batch at a time. Throws InputError, also in a build without TROUPE_PARQUET.
void read_parquet_rows(const std::string& path, const RowVisitor& visit);

}  // namespace troupe
