#pragma once

#include <array>
#include <span>
#include <vector>

#include "engines/ops/common/shapes.h"
#include "engines/ops/cuda/kernels/paged_args.h"

namespace troupe::cuda {

/// What one pass's paged attention reads and writes, in the layers that have one window and one number of query heads
/// for each KV head. Neighbouring rows with the same prompt read it together, and long runs of keys are cut into
/// pieces when there are too few items to fill a GPU. PagedArgs explains items and parts.
struct PageTable {
  struct Item {
    Index first_row, rows, first_page, first_key, keys, first_part;
  };

  PageTable(std::span<const CachedSegment> segments, const KvSpec& layer);

  std::vector<std::int32_t> slots;  ///< For each row.
  std::vector<std::int32_t> positions;
  std::vector<std::int32_t> pages;
  std::array<std::vector<Item>, 2> items;  ///< For the narrow tile and the wide one.
  Index parts = 0;
  std::vector<std::int32_t> part_starts;  ///< As in MergeArgs.
  std::vector<std::int32_t> part_ids;
};

/// Where a table's arrays lie in one buffer of words. Tables that fit the same layout can share a CUDA graph.
class TableLayout {
 public:
  /// With no room to spare.
  explicit TableLayout(const PageTable& table);
  /// For any pass of up to `rows` segments of one row.
  TableLayout(Index rows, const KvSpec& layer);

  [[nodiscard]] Index parts() const { return parts_; }
  /// The pages come last, so only those in use need be copied.
  [[nodiscard]] Index words_before_pages() const { return call_start(2); }
  [[nodiscard]] std::vector<std::int32_t> words(const PageTable& table) const;

  /// These point into the words on the device, and leave the other fields alone. A call may have no items.
  void point(const std::int32_t* words, std::size_t call, PagedArgs& args) const;
  [[nodiscard]] static const std::int32_t* slots(const std::int32_t* words) { return words; }
  [[nodiscard]] const std::int32_t* part_starts(const std::int32_t* words) const { return words + 2 * rows_; }
  [[nodiscard]] const std::int32_t* part_ids(const std::int32_t* words) const { return words + 3 * rows_ + 1; }

 private:
  [[nodiscard]] Index call_start(std::size_t call) const;

  Index rows_;
  std::array<Index, 2> items_{};
  Index parts_ = 0;
};

}  // namespace troupe::cuda
