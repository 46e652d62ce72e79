#pragma once

#include <memory>
#include <utility>

#include "engines/data/row.h"
#include "engines/data/row_store.h"

namespace troupe {

/// A PromptSource or an ExampleSource whose items `reader.read(row)` makes each time that they are asked for.
template <class Source, class Reader>
class StoredRows final : public Source {
 public:
  using Item = decltype(std::declval<Source>().at(0));

  StoredRows(Reader reader, std::shared_ptr<const RowStore> rows)
      : reader_(std::move(reader)), rows_(std::move(rows)) {}

  [[nodiscard]] std::size_t size() const override { return rows_->size(); }

  [[nodiscard]] Item at(std::size_t index) const override {
    Item item = reader_.read(Row(rows_->json(index)));
    item.row = rows_->number(index);
    return item;
  }

 private:
  Reader reader_;
  std::shared_ptr<const RowStore> rows_;
};

}  // namespace troupe
