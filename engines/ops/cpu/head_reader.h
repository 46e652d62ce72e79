#pragma once

#include "engines/ops/common/operands.h"
#include "engines/ops/cpu/cpu_kernels.h"

namespace troupe::cpu {

/// Reads the heads of an AttentionInput, and applies RoPE to them.
class HeadReader {
 public:
  HeadReader(const CpuKernels& kernels, const AttentionInput& input);

  [[nodiscard]] const float* at(Index row, Index column) const { return qkv_ + row * shape_.qkv_width() + column; }

  /// Applies RoPE to one head at the position of `row`, or its inverse if `direction` is -1.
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

}  // namespace troupe::cpu
