#pragma once

#include <string>

#include "engines/data/raw_row.h"

/// These visit a file's rows, a batch at a time. They throw InputError, also in a build without TROUPE_PARQUET.
namespace troupe {

void read_parquet_rows(const std::string& path, const RowVisitor& visit);

/// Arrow's stream format, which `save_to_disk` writes, or its file format.
void read_arrow_rows(const std::string& path, const RowVisitor& visit);

}  // namespace troupe
