#pragma once

#include <map>
#include <span>
#include <vector>

#include "engines/ops/kv_pages.h"
#include "engines/ops/ragged_attention.h"

namespace troupe {

/// The plain form of KvCache. ATen's fused attention cannot read pages as small as these, so each layer first gathers
/// the keys and values that its queries see.
class GatheringCache {
 public:
  /// It gathers for as many segments at once as fit in `gather_bytes`, and for at least one.
  GatheringCache(HeadShape shape, Index pages, const at::TensorOptions& options, Index gather_bytes = Index{1} << 29);

  /// As KvCache's.
  at::Tensor attend(Index layer, const AttentionInput& input, std::span<const CachedSegment> segments);
  void release();

  [[nodiscard]] bool holds_memory() const { return !layers_.empty(); }

 private:
  /// Neighbouring segments that attend in one call.
  struct Reading {
    Index first_row = 0;
    RaggedBatch batch;
    at::Tensor slots;
  };

  void begin_pass(std::span<const CachedSegment> segments);
  [[nodiscard]] std::vector<Reading> plan(const AttentionInput& input, std::span<const CachedSegment> segments) const;

  std::vector<Index> sizes_;  ///< A layer's: [slots, 2, kv_heads, head_dim], where a page is `page_tokens` slots.
  at::TensorOptions options_;
  Index gather_tokens_;
  /// Not one tensor: once it was released, a single small allocation inside it would keep a GPU from making another.
  std::map<Index, at::Tensor> layers_;

  Index next_layer_ = 0;  ///< An earlier one begins a pass, and so does any when this is 0.
  at::Tensor written_slots_;
  std::map<Index, std::vector<Reading>> readings_;  ///< By window.
};

}  // namespace troupe
