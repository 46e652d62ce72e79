#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engines/data/data_settings.h"
#include "engines/data/row_store.h"

namespace troupe {

class Row;

/// The result of checking a usable row.
struct RowInfo {
  std::size_t tokens = 0;
  std::string identity;                    ///< The row's contribution to DataSummary::checksum.
  std::vector<std::string_view> warnings;  ///< Views of string constants.
};

/// Throws InputError for a bad row. It is called on several threads at once.
using RowCheck = std::function<RowInfo(const Row&)>;

struct CheckedRows {
  std::shared_ptr<const RowStore> rows;  ///< Never empty.
  std::vector<std::string> warnings;
  DataSummary summary;
};

/// Reads and checks every row of `source`. Throws one InputError that lists the bad rows by line.
CheckedRows check_rows(const DataSource& source, const DataSettings& settings, const RowCheck& check);

}  // namespace troupe
