#pragma once

#include <span>
#include <vector>

#include "engines/ops/common/ragged_batch.h"
#include "engines/ops/cuda/backend.h"

/// The operations that a GPU runs in place of the reference form. The headers of engines/ops say what each does. They
/// reach CUDA only through ATen and a Backend, so every build compiles them.
namespace troupe::cuda {

/// For a kernel's arguments; null for an undefined tensor.
template <class T = void>
T* address_of(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<T*>(tensor.data_ptr()) : nullptr;
}

/// RMSNorm. Without a `delta` the sum is the input itself.
Normed add_norm(const Backend& backend, const at::Tensor& input, const at::Tensor& delta, const LinearWeights& layer,
                NormKind kind);
at::Tensor activate(const Backend& backend, const at::Tensor& input, Activation kind);

/// Applies QK-norm and RoPE, and is differentiable.
RotatedHeads rotate_heads(const Backend& backend, const AttentionInput& input);

/// The same in sampling: it writes each row's keys and values to its slot of the cache, and returns the queries.
at::Tensor rotate_into_cache(const Backend& backend, const AttentionInput& input, const at::Tensor& cache,
                             const std::int32_t* slots);

/// A RaggedAttention by FlashAttention or the memory-efficient operator. Heads that neither takes go to the reference
/// form.
at::Tensor ragged_attention(const SplitHeads& heads, const RaggedBatch& batch, Index window);

std::vector<DrawnToken> draw_tokens(const Backend& backend, const at::Tensor& logits, std::span<const TokenDraw> draws);
TokenScores score_tokens(const Backend& backend, const at::Tensor& logits, std::span<const Target> targets,
                         double temperature);

}  // namespace troupe::cuda
