#pragma once

#include "engines/ops/cpu/matrix_product.h"

/// The products of matrix_product.h with both operands rounded to bf16, and sums in fp32. `whole` has all but the right
/// operand.
namespace troupe {

/// The right operand is weight^T.
void project_bf16(const BlockProduct& whole, const PackedWeight& weight);

/// The right operand is the weight.
void project_back_bf16(const BlockProduct& whole, const PackedWeight& weight);

void multiply_bf16(const CpuKernels& kernels, const BlockProduct& whole, const Matrix& right);

}  // namespace troupe
