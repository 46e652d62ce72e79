#pragma once

#include <span>
#include <vector>

#include "engines/ops/common/shapes.h"

namespace troupe {

/// For each segment of a packed batch, the rows that it attends to: those of its ancestors in the prefix tree, from the
/// root on, and then its own.
struct KeyRows {
  explicit KeyRows(const std::vector<Segment>& segments);

  [[nodiscard]] std::span<const Index> of(Index segment) const {
    return std::span(rows).subspan(starts[segment], starts[segment + 1] - starts[segment]);
  }

  std::vector<Index> rows;  ///< All the segments' lists, end to end.
  std::vector<Index> starts{0};
};

}  // namespace troupe
