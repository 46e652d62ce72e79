#pragma once

#include "engines/ops/cpu/matrix_product.h"

/// The products of matrix_product.h with both operands rounded to bf16, and sums in fp32. `whole` has all but the right
/// operand.
namespace troupe {

/// Rounds any of one matrix's weights to values that bf16 holds, as weight_rounding.h says.
class WeightRounder {
 public:
  explicit WeightRounder(const PackedWeight& weight);

  /// `to` may be `from`.
  void operator()(const float* from, Index count, float* to) const;

 private:
  const CpuKernels* kernels_;
  bool nearest_;
};

/// The right operand is weight^T.
void project_bf16(const BlockProduct& whole, const PackedWeight& weight);

/// The right operand is the weight.
void project_back_bf16(const BlockProduct& whole, const PackedWeight& weight);

void multiply_bf16(const CpuKernels& kernels, const BlockProduct& whole, const Matrix& right);

}  // namespace troupe
