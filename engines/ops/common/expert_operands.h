#pragma once

#include "engines/ops/common/operands.h"

namespace troupe {

/// SwiGLU experts, and the rows that were routed to them. A matrix holds its experts one below the other, and so do
/// both matrices of its LoRA update.
struct ExpertInput {
  at::Tensor input;       ///< [rows, hidden]
  at::Tensor experts;     ///< [rows, experts a token], in int64.
  at::Tensor weights;     ///< Of each of those experts' outputs, in fp32.
  LinearWeights gate_up;  ///< [count * 2 * width, hidden]
  LinearWeights down;     ///< [count * hidden, width]
  /// The matrices hold `count` experts from `first` on. With `has_all` false, any other expert adds nothing.
  Index first = 0;
  Index count = 0;
  bool has_all = true;
};

}  // namespace troupe
