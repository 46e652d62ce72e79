#pragma once

#include <memory>
#include <utility>

#include "engines/data/examples.h"
#include "engines/data/row.h"
#include "engines/data/row_checker.h"
#include "engines/data/stored_rows.h"

namespace troupe {

/// Checks every row with `reader.check(row, max_tokens)`, and keeps it for `reader.read(row)`.
template <class Reader>
LoadedExamples store_examples(const DataSource& source, const DataSettings& settings, Reader reader,
                              std::size_t max_tokens) {
  CheckedRows checked = check_rows(source, settings, [&](const Row& row) { return reader.check(row, max_tokens); });
  return {.examples = std::make_shared<StoredRows<ExampleSource, Reader>>(std::move(reader), std::move(checked.rows)),
          .warnings = std::move(checked.warnings),
          .summary = checked.summary};
}

}  // namespace troupe
