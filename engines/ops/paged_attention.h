#pragma once

#include <span>
#include <vector>

#include "engines/ops/gathering_cache.h"
#include "engines/ops/heads.h"
#include "engines/ops/kv_pages.h"

namespace troupe {

/// The keys and values of every layer, in pages. It takes memory only once it is used, and on a CPU page by page.
class KvCache {
 public:
  KvCache(HeadShape shape, Index layers, Index pages, const at::TensorOptions& options);

  /// Stores the segments' keys and values, and then attends, so a segment may read a prefix that arrives with it.
  /// With the CPU kernels a row's result is the same bit for bit however its sequence was cut into segments.
  /// A pass asks for its layers in ascending order, each with the same segments.
  at::Tensor attend(Index layer, const AttentionInput& input, std::span<const CachedSegment> segments);

  /// Says that no page is in use, so that a trainer in the same process can have their memory meanwhile.
  void release();

 private:
  const CpuKernels* kernels_;
  Index layers_;
  std::vector<Buffer> pages_;  ///< The twin's, each with all its layers.
  GatheringCache plain_;
};

}  // namespace troupe
