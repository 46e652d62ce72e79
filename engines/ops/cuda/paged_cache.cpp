#include "engines/ops/cuda/paged_cache.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "engines/ops/common/tensors.h"
#include "engines/ops/cuda/cuda_ops.h"

namespace troupe::cuda {

bool PagedCache::takes(const Backend& backend, const std::vector<KvSpec>& layers) {
  return std::ranges::all_of(layers, [&](const KvSpec& layer) {
    const HeadShape& shape = layer.shape;
    return shape.heads == 0 || (backend.pages_heads_of(shape.head_dim) && shape.queries_per_key() <= wide_tile);
  });
}

PagedCache::PagedCache(const Backend& backend, std::vector<KvSpec> layers, Index pages,
                       const at::TensorOptions& options)
    : backend_(&backend), specs_(std::move(layers)), pages_(pages), options_(options) {
  for (const KvSpec& layer : specs_) {
    if (layer.shape.heads > 0) kinds_.emplace(kind_of(layer), layer);
  }
}

void PagedCache::release() {
  layers_.clear();
  tables_.clear();
  padded_words_.clear();
}

// The cache is allocated here, since what a captured pass allocates belongs to its graph.
void PagedCache::begin_pass() {
  tables_.clear();
  while (layers_.size() < specs_.size()) {
    const HeadShape& shape = specs_[layers_.size()].shape;
    layers_.push_back(at::empty({pages_ * page_tokens, 2, shape.kv_heads, shape.head_dim}, options_));
  }
}

void PagedCache::prepare(std::span<const CachedSegment> segments) {
  begin_pass();
  for (const auto& [kind, layer] : kinds_) {
    const PageTable table(segments, layer);
    const TableLayout layout(table);
    tables_.emplace(kind, Table{.layout = layout, .words = to_tensor(layout.words(table), options_.device())});
  }
}

void PagedCache::prepare_padded(std::span<const CachedSegment> segments, Index rows) {
  begin_pass();
  for (const auto& [kind, layer] : kinds_) {
    const TableLayout layout(rows, layer);
    at::Tensor& fixed = padded_words_[{kind, rows}];
    // A prompt is listed twice if its last token shares a pass with its own responses.
    if (!fixed.defined()) fixed = at::empty({layout.words_before_pages() + 2 * pages_}, options_.dtype(at::kInt));
    const at::Tensor words = to_tensor(layout.words(PageTable(segments, layer)), options_.device());
    fixed.narrow(0, 0, words.numel()).copy_(words);
    tables_.emplace(kind, Table{.layout = layout, .words = fixed});
  }
}

at::Tensor PagedCache::attend(Index layer, const AttentionInput& input) {
  const HeadShape& shape = input.shape;
  const auto& [layout, on_device] = tables_.at(kind_of(specs_[layer]));
  const auto* const words = address_of<const std::int32_t>(on_device);
  const at::Tensor queries = rotate_into_cache(*backend_, input, layers_[layer], TableLayout::slots(words));
  const at::Tensor parts = at::empty({layout.parts(), shape.heads, shape.head_dim}, options_);
  const at::Tensor masses = at::empty({layout.parts(), shape.heads}, options_.dtype(at::kFloat));
  const Queue queue = backend_->queue(queries);
  PagedArgs args{.heads = static_cast<int>(shape.heads),
                 .kv_heads = static_cast<int>(shape.kv_heads),
                 .head_dim = static_cast<int>(shape.head_dim),
                 .window = static_cast<int>(input.window),
                 .scale = shape.scale(),
                 .queries = queries.data_ptr(),
                 .cache = layers_[layer].data_ptr(),
                 .parts = parts.data_ptr(),
                 .log2_masses = address_of<float>(masses)};
  for (const std::size_t call : {0, 1}) {
    layout.point(words, call, args);
    if (args.items > 0) backend_->attend(args, queue);
  }
  at::Tensor output = at::empty({queries.size(0), shape.query_width()}, options_);
  backend_->launchers().merge({.rows = queries.size(0),
                               .heads = args.heads,
                               .head_dim = args.head_dim,
                               .parts = args.parts,
                               .log2_masses = args.log2_masses,
                               .part_starts = layout.part_starts(words),
                               .part_ids = layout.part_ids(words),
                               .output = output.data_ptr()},
                              queue);
  return output;
}

}  // namespace troupe::cuda
