#include "engines/ops/ragged_attention.h"

#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "engines/ops/backward.h"
#include "engines/ops/fused_heads.h"
#include "engines/ops/twins.h"

namespace troupe {
namespace {

constexpr std::int64_t causal_from_bottom_right = 2;

double scale_of(const SplitHeads& heads) {
  return 1 / std::sqrt(static_cast<double>(heads.queries.size(2)));
}

/// Unlike scaled_dot_product_attention's, its causal mask aligns the last query with the last key.
at::Tensor flash_attention(const SplitHeads& heads, const RaggedBatch& batch, Index window) {
  const auto before = window > 0 ? std::optional(window - 1) : std::nullopt;
  const auto after = window > 0 ? std::optional<Index>(0) : std::nullopt;
  return std::get<0>(at::_flash_attention_forward(heads.queries, heads.keys, heads.values, batch.queries().on_device,
                                                  batch.keys().on_device, batch.queries().longest, batch.keys().longest,
                                                  /*dropout_p=*/0.0, /*is_causal=*/true, /*return_debug_mask=*/false,
                                                  scale_of(heads), before, after));
}

at::Tensor efficient_attention(const SplitHeads& heads, const RaggedBatch& batch, Index window, bool for_backward) {
  const Index group = heads.queries.size(1) / heads.keys.size(1);
  const auto per_query = [group](const at::Tensor& shared) { return shared.repeat_interleave(group, 1).unsqueeze(0); };
  const at::Tensor out = std::get<0>(at::_efficient_attention_forward(
      heads.queries.contiguous().unsqueeze(0), per_query(heads.keys), per_query(heads.values), /*bias=*/std::nullopt,
      batch.queries().on_device, batch.keys().on_device, batch.queries().longest, batch.keys().longest,
      /*dropout_p=*/0.0, causal_from_bottom_right, /*compute_log_sumexp=*/for_backward, scale_of(heads),
      /*seqlen_k=*/std::nullopt, window > 0 ? std::optional(window) : std::nullopt));
  return out.squeeze(0);
}

at::Tensor masked_attention(const SplitHeads& heads, Index window) {
  const Index queries = heads.queries.size(0);
  const Index keys = heads.keys.size(0);
  at::Tensor visible = at::ones({queries, keys}, heads.queries.options().dtype(at::kBool)).tril(keys - queries);
  if (window > 0) visible = visible.triu(keys - queries + 1 - window);
  const auto batched = [](const at::Tensor& tensor) { return tensor.transpose(0, 1).unsqueeze(0); };
  const at::Tensor out =
      at::scaled_dot_product_attention(batched(heads.queries), batched(heads.keys), batched(heads.values), visible,
                                       /*dropout_p=*/0.0, /*is_causal=*/false, std::nullopt, /*enable_gqa=*/true);
  return out.squeeze(0).transpose(0, 1);
}

Tensors split(const at::Tensor& rows, const RaggedBatch::Bounds& bounds) {
  std::vector<Index> lengths;
  for (std::size_t end = 1; end < bounds.starts.size(); ++end) {
    lengths.push_back(bounds.starts[end] - bounds.starts[end - 1]);
  }
  return rows.split_with_sizes(lengths);
}

at::Tensor attention_one_by_one(const SplitHeads& heads, const RaggedBatch& batch, Index window) {
  const Tensors queries = split(heads.queries, batch.queries());
  const Tensors keys = split(heads.keys, batch.keys());
  const Tensors values = split(heads.values, batch.keys());
  Tensors outputs;
  for (Index index = 0; index < batch.size(); ++index) {
    outputs.push_back(masked_attention({queries[index], keys[index], values[index]}, window));
  }
  return at::cat(outputs);
}

}  // namespace

void RaggedBatch::Bounds::add(Index length) {
  starts.push_back(static_cast<std::int32_t>(total() + length));
  longest = std::max(longest, length);
}

void RaggedBatch::add(Index queries, Index keys) {
  queries_.add(queries);
  keys_.add(keys);
}

void RaggedBatch::send_to(at::Device device) {
  queries_.on_device = to_tensor(queries_.starts, device);
  keys_.on_device = to_tensor(keys_.starts, device);
}

at::Tensor ragged_attention(const SplitHeads& heads, const RaggedBatch& batch, Index window) {
  if (window >= batch.keys().longest) window = 0;
  const Index head_dim = heads.queries.size(2);
  if (heads.queries.is_cuda() && suits_fused_attention(head_dim)) {
    if (suits_flash_attention(heads.queries.element_size(), head_dim)) {
      return flash_attention(heads, batch, window).flatten(1);
    }
    // This operator's derivative forgets the window.
    const bool for_backward = needs_backward({heads.queries, heads.keys, heads.values});
    if (window == 0 || !for_backward) return efficient_attention(heads, batch, window, for_backward).flatten(1);
  }
  return attention_one_by_one(heads, batch, window).flatten(1);
}

}  // namespace troupe
