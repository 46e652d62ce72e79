#include "engines/ops/reference/gathering_cache.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <utility>

#include "engines/ops/common/tensors.h"
#include "engines/ops/reference/reference_ops.h"

namespace troupe::reference {
namespace {

void append_slots(const PageRun& run, Index first_token, std::vector<Index>& slots) {
  for (Index token = first_token; token < run.tokens; ++token) {
    slots.push_back(run.pages[token / page_tokens] * page_tokens + token % page_tokens);
  }
}

/// The maximum over the layers.
Index gathered_bytes_per_token(const std::vector<KvSpec>& layers, at::ScalarType type) {
  const auto value_bytes = static_cast<Index>(c10::elementSize(type));
  Index most = 1;
  for (const auto& [shape, window] : layers) {
    const Index heads = shape.kv_heads + (suits_flash_attention(value_bytes, shape.head_dim) ? 0 : shape.heads);
    most = std::max(most, 2 * heads * shape.head_dim * value_bytes);
  }
  return most;
}

}  // namespace

GatheringCache::GatheringCache(std::vector<KvSpec> layers, Index pages, const at::TensorOptions& options,
                               RaggedAttention kernel, Index gather_bytes)
    : specs_(std::move(layers)),
      slots_(pages * page_tokens),
      options_(options),
      kernel_(kernel),
      gather_tokens_(gather_bytes / gathered_bytes_per_token(specs_, options.dtype().toScalarType())) {}

void GatheringCache::release() {
  layers_.clear();
  written_slots_.reset();
  gathers_.clear();
}

void GatheringCache::prepare(std::span<const CachedSegment> segments) {
  std::vector<Index> slots;
  for (const CachedSegment& segment : segments) append_slots(segment.own, segment.own.tokens - segment.rows, slots);
  written_slots_ = to_tensor(slots, options_.device());
  gathers_.clear();
  for (const KvSpec& layer : specs_) {
    if (!gathers_.contains(layer.window)) gathers_[layer.window] = plan(layer, segments);
  }
}

std::vector<GatheringCache::Gather> GatheringCache::plan(const KvSpec& layer,
                                                         std::span<const CachedSegment> segments) const {
  std::vector<Gather> gathers;
  std::vector<Index> slots;
  for (auto segment = segments.begin(); segment != segments.end();) {
    Gather& gather = gathers.emplace_back(Gather{.first_row = segment->first_row});
    slots.clear();
    // Flash attention groups query heads and splits keys only in a call whose sequences all have one query.
    for (const bool decodes = segment->rows == 1; segment != segments.end() && (segment->rows == 1) == decodes;
         ++segment) {
      const Index context = segment->prefix.tokens + segment->own.tokens;
      const Index unseen = layer.first_visible(context - segment->rows);
      if (!slots.empty() && std::ssize(slots) + context - unseen > gather_tokens_) break;
      append_slots(segment->prefix, unseen, slots);
      append_slots(segment->own, std::max<Index>(0, unseen - segment->prefix.tokens), slots);
      gather.batch.add(segment->rows, context - unseen);
    }
    gather.batch.send_to(options_.device());
    gather.slots = to_tensor(slots, options_.device());
  }
  return gathers;
}

at::Tensor GatheringCache::attend(Index layer, const AttentionInput& input) {
  const RotatedHeads fresh = rotate_heads(input);
  at::Tensor& cache = layers_[layer];
  if (!cache.defined()) cache = at::empty({slots_, 2, input.shape.kv_heads, input.shape.head_dim}, options_);
  cache.index_copy_(0, written_slots_, fresh.kv);
  std::vector<at::Tensor> outputs;
  for (const Gather& gather : gathers_.at(input.window)) {
    const at::Tensor seen = cache.index_select(0, gather.slots);
    const SplitHeads heads{.queries = fresh.queries.narrow(0, gather.first_row, gather.batch.queries().total()),
                           .keys = seen.select(1, 0),
                           .values = seen.select(1, 1),
                           .softmax_scale = input.shape.softmax_scale};
    outputs.push_back(kernel_(heads, gather.batch, input.window).flatten(1));
  }
  return outputs.size() == 1 ? outputs.front() : at::cat(outputs);
}

}  // namespace troupe::reference
