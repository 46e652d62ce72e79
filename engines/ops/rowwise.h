#pragma once

#include "engines/ops/common/operands.h"

/// The transformer's operations that see one token at a time.
namespace troupe {

/// RMSNorm or LayerNorm.
at::Tensor normalize(const at::Tensor& input, const LinearWeights& layer, NormKind kind);

/// Adds a branch's output to the residual stream and normalises it for the next branch, in one pass.
Normed add_norm(const at::Tensor& residual, const at::Tensor& delta, const LinearWeights& layer, NormKind kind);

at::Tensor activate(const at::Tensor& input, Activation kind);

/// Multiplies each value by a function of its gate. `gates` may be some columns of a wider matrix, and may have one
/// column for a whole row.
at::Tensor gated(const at::Tensor& values, const at::Tensor& gates, GateKind kind);

/// Zeros, as the `delta` of `add_norm` before the first layer.
at::Tensor zeros_like_rows(const at::Tensor& rows);

}  // namespace troupe
