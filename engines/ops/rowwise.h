#pragma once

#include <ATen/core/Tensor.h>

#include "engines/ops/cpu_kernels.h"
#include "engines/ops/head_shape.h"
#include "engines/ops/linear.h"

/// The transformer's operations that see one token at a time.
namespace troupe {

/// RMS normalisation, or layer normalisation if `centered`.
struct NormKind {
  double eps = 0;
  bool centered = false;
};

struct Normed {
  at::Tensor sum;
  at::Tensor normed;
};

at::Tensor normalize(const at::Tensor& input, const LinearWeights& layer, NormKind kind);

/// Normalises each query head and each key head of a fused projection by itself, and keeps the values.
at::Tensor normalize_heads(const at::Tensor& qkv, HeadShape shape, const LinearWeights& queries,
                           const LinearWeights& keys, NormKind kind);

/// Adds a branch's output to the residual stream and normalises it for the next branch, in one pass.
Normed add_norm(const at::Tensor& residual, const at::Tensor& delta, const LinearWeights& layer, NormKind kind);

/// A gated activation reads each row as gates and then values, and so halves its width.
at::Tensor activate(const at::Tensor& input, Activation kind);

}  // namespace troupe
