#pragma once

#include <map>
#include <span>
#include <vector>

#include "engines/ops/common/operands.h"
#include "engines/ops/common/ragged_batch.h"

namespace troupe::reference {

/// The reference form of KvCache. ATen's fused attention cannot read pages as small as these, so each layer first
/// gathers the keys and values that its queries see.
class GatheringCache {
 public:
  /// It gathers for as many segments at once as fit in `gather_bytes`, and for at least one.
  GatheringCache(std::vector<KvSpec> layers, Index pages, const at::TensorOptions& options, RaggedAttention kernel,
                 Index gather_bytes = Index{1} << 29);

  /// These three are documented in KvCache.
  void prepare(std::span<const CachedSegment> segments);
  at::Tensor attend(Index layer, const AttentionInput& input);
  void release();

  [[nodiscard]] bool holds_memory() const { return !layers_.empty(); }

 private:
  /// Neighbouring segments that attend in one call.
  struct Gather {
    Index first_row = 0;
    RaggedBatch batch;
    at::Tensor slots;
  };

  [[nodiscard]] std::vector<Gather> plan(const KvSpec& layer, std::span<const CachedSegment> segments) const;

  std::vector<KvSpec> specs_;
  Index slots_;  ///< A page is `page_tokens` slots.
  at::TensorOptions options_;
  RaggedAttention kernel_;
  Index gather_tokens_;
  /// Each is [slots, 2, kv_heads, head_dim]. Layers have a tensor each: if one large tensor were freed, a single small
  /// allocation inside its block would keep the GPU's allocator from allocating it again.
  std::map<Index, at::Tensor> layers_;
  at::Tensor written_slots_;
  std::map<Index, std::vector<Gather>> gathers_;  ///< By window.
};

}  // namespace troupe::reference
