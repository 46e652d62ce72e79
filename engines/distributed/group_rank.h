#pragma once

#include <algorithm>
#include <cstdint>

#include "engines/support/tensor_pieces.h"

namespace troupe {

/// A rank's index in a group, and its part of whatever the group shards.
struct GroupRank {
  std::int64_t rank = 0;
  std::int64_t size = 1;

  [[nodiscard]] std::int64_t largest_part(std::int64_t total) const { return (total + size - 1) / size; }

  /// This rank's range of `total` items. Only the last ranks get fewer than `largest_part`.
  [[nodiscard]] Span part_of(std::int64_t total) const {
    return overlap({.first = rank * largest_part(total), .count = largest_part(total)}, {.count = total});
  }
};

}  // namespace troupe
