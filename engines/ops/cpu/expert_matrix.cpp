#include "engines/ops/cpu/expert_matrix.h"

#include <algorithm>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cpu/quantized_weight.h"

namespace troupe::cpu {

ExpertMatrix::Stack::Stack(const LinearWeights& layer, Index experts, bool trains)
    : kernels(layer.packed_by),
      weight(operand_of(layer)),
      gradient{.kernels = kernels,
               .data = trains && layer.weight.requires_grad() ? floats(gradient_of(layer.weight)) : nullptr,
               .outputs = weight.outputs,
               .inputs = weight.inputs},
      quantized(layer.quantized.get()),
      outputs(layer.rows() / experts),
      inputs(layer.weight.size(1)) {}

PackedWeight ExpertMatrix::Stack::panels_of(Index expert, const PackedWeight& all) const {
  const Index before = lanes_before(expert);
  return all.some_outputs(expert * outputs - before, before + outputs);
}

void ExpertMatrix::Stack::forward(Index expert, const Matrix& input, const Matrix& out, Into into) const {
  thread_local Buffer buffer;
  const Index before = lanes_before(expert);
  const Matrix wide = before == 0 ? out : matrix_in(buffer, input.rows, before + outputs);
  if (quantized != nullptr) {
    quantized->project(input, nullptr, wide, expert * outputs - before);
  } else {
    project(input, panels_of(expert, weight), nullptr, wide, before == 0 ? into : Into::replace);
  }
  for (Index row = 0; before > 0 && row < input.rows; ++row) {
    if (into == Into::replace) std::fill_n(out.row(row), outputs, 0.0F);
    kernels->add(wide.row(row) + before, outputs, out.row(row));
  }
}

void ExpertMatrix::Stack::backward(Index expert, const Matrix& input, const Matrix& d_out, const Matrix& d_input,
                                   Into into) const {
  const Index before = lanes_before(expert);
  if (before == 0) {
    if (gradient.data != nullptr) add_weight_gradient(d_out, input, panels_of(expert, gradient));
    project_back(d_out, panels_of(expert, weight), d_input, into);
    return;
  }
  thread_local Buffer wide_buffer;
  const Matrix wide = matrix_in(wide_buffer, d_out.rows, before + outputs);
  for (Index row = 0; row < d_out.rows; ++row) {
    std::copy_n(d_out.row(row), outputs, std::fill_n(wide.row(row), before, 0.0F));
  }
  project_back(wide, panels_of(expert, weight), d_input, into);
  if (gradient.data == nullptr) return;

  // Another thread may be adding to the lanes before, so even zeros must not be added to them.
  thread_local Buffer own_buffer;
  const Index size = whole_panels(outputs) * inputs;
  const PackedWeight own{.kernels = kernels, .data = own_buffer.reserve(size), .outputs = outputs, .inputs = inputs};
  std::fill_n(own.data, size, 0.0F);
  add_weight_gradient(d_out, input, own);
  const PackedWeight shared = panels_of(expert, gradient);
  for (Index output = 0; output < outputs; ++output) {
    const float* const from = own.at(output, 0);
    float* const to = shared.at(before + output, 0);
    for (Index at = 0; at < inputs * panel_width; at += panel_width) to[at] += from[at];
  }
}

ExpertMatrix::ExpertMatrix(const LinearWeights& layer, Index experts, bool trains) : base_(layer, experts, trains) {
  if (!layer.low_rank) return;
  down_ = {layer.low_rank->down, experts, trains};
  up_ = {layer.low_rank->parts.front().up, experts, trains};
  scale_ = static_cast<float>(layer.low_rank->scale);
}

Matrix ExpertMatrix::narrowed(Index expert, const Matrix& input) const {
  thread_local Buffer buffer;
  const Matrix narrow = matrix_in(buffer, input.rows, down_.outputs);
  down_.forward(expert, input, narrow, Into::replace);
  base_.kernels->scale(narrow.data, scale_, narrow.rows * narrow.columns, narrow.data);
  return narrow;
}

void ExpertMatrix::forward(Index expert, const Matrix& input, const Matrix& out) const {
  base_.forward(expert, input, out, Into::replace);
  if (up_.kernels != nullptr) up_.forward(expert, narrowed(expert, input), out, Into::add);
}

void ExpertMatrix::backward(Index expert, const Matrix& input, const Matrix& d_out, const Matrix& d_input) const {
  base_.backward(expert, input, d_out, d_input, Into::replace);
  if (up_.kernels == nullptr) return;
  thread_local Buffer buffer;
  const Matrix d_narrow = matrix_in(buffer, input.rows, down_.outputs);
  up_.backward(expert, narrowed(expert, input), d_out, d_narrow, Into::replace);
  base_.kernels->scale(d_narrow.data, scale_, d_narrow.rows * d_narrow.columns, d_narrow.data);
  down_.backward(expert, input, d_narrow, d_input, Into::add);
}

}  // namespace troupe::cpu
