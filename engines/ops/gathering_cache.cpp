#include "engines/ops/gathering_cache.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "engines/ops/fused_heads.h"
#include "engines/ops/twins.h"

namespace troupe {
namespace {

void append_slots(const PageRun& run, Index first_token, std::vector<Index>& slots) {
  for (Index token = first_token; token < run.tokens; ++token) {
    slots.push_back(run.pages[token / page_tokens] * page_tokens + token % page_tokens);
  }
}

Index gathered_bytes_per_token(HeadShape shape, at::ScalarType type) {
  const auto value_bytes = static_cast<Index>(c10::elementSize(type));
  const Index heads = shape.kv_heads + (suits_flash_attention(value_bytes, shape.head_dim) ? 0 : shape.heads);
  return 2 * heads * shape.head_dim * value_bytes;
}

}  // namespace

GatheringCache::GatheringCache(HeadShape shape, Index pages, const at::TensorOptions& options, Index gather_bytes)
    : sizes_{pages * page_tokens, 2, shape.kv_heads, shape.head_dim},
      options_(options),
      gather_tokens_(gather_bytes / gathered_bytes_per_token(shape, options.dtype().toScalarType())) {}

void GatheringCache::release() {
  layers_.clear();
  written_slots_.reset();
  readings_.clear();
  next_layer_ = 0;
}

void GatheringCache::begin_pass(std::span<const CachedSegment> segments) {
  std::vector<Index> slots;
  for (const CachedSegment& segment : segments) append_slots(segment.own, segment.own.tokens - segment.rows, slots);
  written_slots_ = to_tensor(slots, options_.device());
  readings_.clear();
}

std::vector<GatheringCache::Reading> GatheringCache::plan(const AttentionInput& input,
                                                          std::span<const CachedSegment> segments) const {
  std::vector<Reading> readings;
  std::vector<Index> slots;
  for (auto segment = segments.begin(); segment != segments.end();) {
    Reading& reading = readings.emplace_back(Reading{.first_row = segment->first_row});
    slots.clear();
    for (; segment != segments.end(); ++segment) {
      const Index context = segment->prefix.tokens + segment->own.tokens;
      const Index unseen = input.first_visible(context - segment->rows);
      if (!slots.empty() && std::ssize(slots) + context - unseen > gather_tokens_) break;
      append_slots(segment->prefix, unseen, slots);
      append_slots(segment->own, std::max<Index>(0, unseen - segment->prefix.tokens), slots);
      reading.batch.add(segment->rows, context - unseen);
    }
    reading.batch.send_to(options_.device());
    reading.slots = to_tensor(slots, options_.device());
  }
  return readings;
}

at::Tensor GatheringCache::attend(Index layer, const AttentionInput& input, std::span<const CachedSegment> segments) {
  if (next_layer_ == 0 || layer < next_layer_) begin_pass(segments);
  next_layer_ = layer + 1;
  std::vector<Reading>& readings = readings_[input.window];
  if (readings.empty()) readings = plan(input, segments);

  const SplitHeads fresh = split_heads(input);
  at::Tensor& cache = layers_[layer];
  if (!cache.defined()) cache = at::empty(sizes_, options_);
  cache.index_copy_(0, written_slots_, at::stack({fresh.keys, fresh.values}, 1));
  std::vector<at::Tensor> outputs;
  for (const Reading& reading : readings) {
    const at::Tensor seen = cache.index_select(0, reading.slots);
    outputs.push_back(
        ragged_attention({.queries = fresh.queries.narrow(0, reading.first_row, reading.batch.queries().total()),
                          .keys = seen.select(1, 0),
                          .values = seen.select(1, 1)},
                         reading.batch, input.window));
  }
  return outputs.size() == 1 ? outputs.front() : at::cat(outputs);
}

}  // namespace troupe
