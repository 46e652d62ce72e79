#pragma once

#include <memory>
#include <utility>

#include "engines/data/examples.h"
#include "engines/data/row.h"
#include "engines/data/row_checker.h"

namespace troupe {

/// Checks every row with `reader.check(row, max_tokens)`, and keeps it for `reader.read(row)`.
template <class Reader>
LoadedExamples store_examples(const DataSource& source, const DataSettings& settings, Reader reader,
                              std::size_t max_tokens) {
  class Stored final : public ExampleSource {
   public:
    Stored(Reader given, std::shared_ptr<const RowStore> rows) : reader_(std::move(given)), rows_(std::move(rows)) {}

    [[nodiscard]] std::size_t size() const override { return rows_->size(); }

    [[nodiscard]] Example at(std::size_t index) const override {
      Example example = reader_.read(Row(rows_->json(index)));
      example.row = rows_->number(index);
      return example;
    }

   private:
    Reader reader_;
    std::shared_ptr<const RowStore> rows_;
  };
  CheckedRows checked = check_rows(source, settings, [&](const Row& row) { return reader.check(row, max_tokens); });
  return {.examples = std::make_shared<Stored>(std::move(reader), std::move(checked.rows)),
          .warnings = std::move(checked.warnings),
          .summary = checked.summary};
}

}  // namespace troupe
