#pragma once

#include <ATen/core/Tensor.h>

#include "engines/kernels/linear.h"
#include "engines/kernels/routines.h"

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

/// Adds a branch's output to the residual stream and normalises it for the next branch, in one pass.
Normed add_norm(const at::Tensor& residual, const at::Tensor& delta, const Affine& layer, NormKind kind);

/// A gated activation reads each row as gates and then values, and so halves its width.
at::Tensor activate(const at::Tensor& input, Activation kind);

}  // namespace troupe
