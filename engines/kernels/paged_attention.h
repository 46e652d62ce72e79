#pragma once

#include <span>

#include "engines/kernels/heads.h"
#include "engines/kernels/kv_pages.h"

namespace troupe {

/// The keys and values of every layer, in pages. On a CPU a page takes memory only once it has been used.
class KvCache {
 public:
  KvCache(HeadShape shape, Index layers, Index pages, const at::TensorOptions& options);

  /// Stores the segments' keys and values, and then attends, so a segment may read a prefix that arrives with it.
  /// With the CPU kernels a row's result is the same bit for bit however its sequence was cut into segments.
  at::Tensor attend(Index layer, const AttentionInput& input, std::span<const CachedSegment> segments);

 private:
  at::Tensor storage_;  ///< [pages, layers, page_tokens * cached_width]; each path orders the last part as suits it.
  const Routines* routines_;
};

}  // namespace troupe
