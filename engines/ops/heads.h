#pragma once

#include <ATen/core/Tensor.h>

#include "engines/ops/cpu_kernels.h"
#include "engines/ops/head_shape.h"

/// What attention over packed segments and attention over the KV cache have in common.
namespace troupe {

struct AttentionInput {
  HeadShape shape;
  at::Tensor qkv;  ///< [rows, qkv_width], not yet rotated.
  /// Each row's rotary cosines, then its sines, in fp32. They turn as many of a head's first dimensions. Undefined if
  /// none do.
  at::Tensor rope_cos_sin;
  bool interleaved = false;  ///< Dimension 2i pairs with 2i + 1, instead of the first half with the second.
  Index window = 0;          ///< How many keys a query sees, its own included; 0 is all.

  /// The first key that the query at `position` sees.
  [[nodiscard]] Index first_visible(Index position) const {
    return window > 0 && position >= window ? position + 1 - window : 0;
  }
};

/// Each is [rows, heads, head_dim]; queries and keys are rotated.
struct SplitHeads {
  at::Tensor queries;
  at::Tensor keys;
  at::Tensor values;
};

SplitHeads split_heads(const AttentionInput& input);

/// The twins' way to the heads of an AttentionInput.
class HeadReader {
 public:
  HeadReader(const CpuKernels& kernels, const AttentionInput& input);

  [[nodiscard]] const float* at(Index row, Index column) const { return qkv_ + row * shape_.qkv_width() + column; }

  /// Rotates one head as `row` asks, or back if `direction` is -1.
  void rotate(const float* head, Index row, float direction, float* out) const;

  /// The rotated queries that attend to `kv_head`, token by token: [tokens * queries_per_key, head_dim].
  void gather_queries(Index first_row, Index tokens, Index kv_head, float* out) const;

 private:
  const CpuKernels& kernels_;
  HeadShape shape_;
  const float* qkv_;
  const float* rope_cos_sin_;
  Index rotated_dims_;
  bool interleaved_;
};

}  // namespace troupe
