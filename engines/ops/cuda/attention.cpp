#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_forward.h>

#include <cmath>

#include "engines/ops/common/autograd.h"
#include "engines/ops/cuda/cuda_ops.h"
#include "engines/ops/reference/reference_ops.h"

namespace troupe::cuda {
namespace {

constexpr std::int64_t causal_from_bottom_right = 2;

double scale_of(const SplitHeads& heads) {
  return heads.softmax_scale.value_or(1 / std::sqrt(static_cast<double>(heads.queries.size(2))));
}

/// Unlike in scaled_dot_product_attention, the causal mask here aligns the last query with the last key.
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

at::Tensor fused_attention(const SplitHeads& heads, const RaggedBatch& batch, Index window) {
  if (window >= batch.keys().longest) window = 0;
  const Index head_dim = heads.queries.size(2);
  if (suits_flash_attention(heads.queries.element_size(), head_dim)) return flash_attention(heads, batch, window);
  const bool for_backward = needs_backward({heads.queries, heads.keys, heads.values});
  // The memory-efficient operator's backward pass ignores the sliding window.
  if (suits_fused_attention(head_dim) && (window == 0 || !for_backward)) {
    return efficient_attention(heads, batch, window, for_backward);
  }
  return reference::ragged_attention(heads, batch, window);
}

}  // namespace

at::Tensor ragged_attention(const SplitHeads& heads, const RaggedBatch& batch, Index window) {
  constexpr Index grid_limit = 65'535;  // The operators give each sequence a place on one axis of their grid.
  return attend_in_slices(fused_attention, grid_limit, heads, batch, window);
}

}  // namespace troupe::cuda
