#pragma once

#include <algorithm>
#include <cstdint>

#include "engines/support/tensor_pieces.h"

namespace troupe {

/// A rank among those that split something.
struct GroupRank {
  std::int64_t rank = 0;
  std::int64_t size = 1;

  [[nodiscard]] std::int64_t largest_part(std::int64_t total) const { return (total + size - 1) / size; }

  /// Only the last parts fall short.
  [[nodiscard]] Span part_of(std::int64_t total) const {
    return overlap({.first = rank * largest_part(total), .count = largest_part(total)}, {.count = total});
  }
};

}  // namespace troupe
