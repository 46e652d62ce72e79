#pragma once

#include "engines/ops/common/operands.h"

namespace troupe {

/// input[rows, in] weight^T + bias, in the input's type. An input that is cheap to compute again from what is kept
/// anyway can come with `remake_input`. Only tensors that require a gradient get one, and a parameter's gradient is
/// summed in fp32.
at::Tensor linear(const at::Tensor& input, const LinearWeights& layer, Remake remake_input = nullptr);

/// The table's rows for `ids`, which are on its device.
at::Tensor embed(const at::Tensor& ids, const LinearWeights& table, at::ScalarType type = at::kFloat);

}  // namespace troupe
