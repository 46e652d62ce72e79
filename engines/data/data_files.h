#pragma once

#include <string>
#include <vector>

#include "engines/data/data_settings.h"
#include "engines/data/raw_row.h"

namespace troupe {

struct DataFile {
  std::string name;  ///< For error messages.
  std::string path;
};

/// Expands globs, in the order of their names, and folders that `save_to_disk` wrote, and downloads what is on the hub.
/// Throws InputError.
std::vector<DataFile> list_data_files(const DataSource& source);

/// Visits every row, and returns a description of the detected format, which is empty for a built-in task. The name's
/// extension decides the format. Throws InputError, without the file's name, if the whole file is unreadable.
std::string read_data_file(const DataFile& file, const DataSettings& settings, const RowVisitor& visit);

}  // namespace troupe
