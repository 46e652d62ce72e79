#include <ATen/ops/empty.h>

#include <utility>

#include "engines/ops/common/autograd.h"
#include "engines/ops/cpu/bf16_product.h"
#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cpu/instruction_set.h"
#include "engines/ops/cpu/matrix_product.h"
#include "engines/ops/cpu/quantized_weight.h"
#include "engines/ops/cpu/recycler.h"
#include "engines/ops/cpu/rows.h"
#include "engines/support/interrupt.h"

namespace troupe::cpu {
namespace {

Matrix matrix_of(const at::Tensor& tensor) {
  return {.data = floats(tensor), .rows = tensor.size(0), .columns = tensor.size(1)};
}

/// `values` is the layer's weight or its gradient.
PackedWeight packed_as(const LinearWeights& layer, const at::Tensor& values) {
  return {.kernels = layer.packed_by, .data = floats(values), .outputs = layer.packed_rows, .inputs = values.size(1)};
}

/// Calls visit(up, the part's columns of `narrow`, its columns of `out`).
template <class Visit>
void for_each_update(const LowRank& update, const at::Tensor& narrow, const at::Tensor& out, const Visit& visit) {
  Index first = 0;
  for (const LowRank::Part& part : update.parts) {
    visit(part.up, matrix_of(narrow).some_columns(first, update.rank()),
          matrix_of(out).some_columns(part.first_row, part.up.rows()));
    first += update.rank();
  }
}

void scale_by(const LowRank& update, const at::Tensor& narrow) {
  const auto scale = static_cast<float>(update.scale);
  for (float& value : std::span(floats(narrow), narrow.numel())) value *= scale;
}

/// Returns scale * input down^T, which the backward pass needs.
at::Tensor add_low_rank(const at::Tensor& input, const LowRank& update, const at::Tensor& out) {
  at::Tensor narrow = new_matrix(input.size(0), update.down.rows());
  project(matrix_of(input), weight_of(update.down), nullptr, matrix_of(narrow));
  scale_by(update, narrow);
  for_each_update(update, narrow, out, [](const LinearWeights& up, const Matrix& from, const Matrix& to) {
    project(from, weight_of(up), nullptr, to, Into::add);
  });
  return narrow;
}

/// `input` may be undefined if the layer's weight is frozen, and `d_input` if that gradient is not wanted.
void product_backward(const LinearWeights& layer, const at::Tensor& input, const at::Tensor& d_out,
                      const at::Tensor& d_input, Into into) {
  if (layer.weight.requires_grad()) {
    add_weight_gradient(matrix_of(d_out), matrix_of(input), packed_as(layer, gradient_of(layer.weight)));
  }
  if (d_input.defined()) project_back(matrix_of(d_out), operand_of(layer), matrix_of(d_input), into);
}

/// Returns the gradient of input down^T.
at::Tensor parts_backward(const LowRank& update, const at::Tensor& narrow, const at::Tensor& d_out) {
  for_each_update(update, narrow, d_out, [](const LinearWeights& up, const Matrix& from, const Matrix& d_to) {
    if (up.weight.requires_grad()) add_weight_gradient(d_to, from, packed_as(up, gradient_of(up.weight)));
  });
  at::Tensor d_narrow = at::empty(narrow.sizes(), narrow.options());
  for_each_update(update, d_narrow, d_out, [](const LinearWeights& up, const Matrix& d_from, const Matrix& d_to) {
    project_back(d_to, weight_of(up), d_from);
  });
  scale_by(update, d_narrow);
  return d_narrow;
}

struct LinearBackward {
  LinearWeights layer;
  Remake remake_input;
  at::Tensor narrow;
  bool input_trains;

  Tensors operator()(const Tensors& gradients) const {
    throw_if_interrupted();
    const at::Tensor& d_out = gradients[0];
    if (layer.bias.defined() && layer.bias.requires_grad()) {
      add_rows(*layer.packed_by, d_out, floats(gradient_of(layer.bias)));
    }
    const at::Tensor input = remake_input ? remake_input() : at::Tensor();
    const at::Tensor d_input =
        input_trains ? at::empty({d_out.size(0), layer.weight.size(1)}, d_out.options()) : at::Tensor();
    product_backward(layer, input, d_out, d_input, Into::replace);
    if (layer.low_rank) {
      product_backward(layer.low_rank->down, input, parts_backward(*layer.low_rank, narrow, d_out), d_input, Into::add);
    }
    return {d_input};
  }
};

std::span<const std::int64_t> ids_in(const at::Tensor& ids) {
  return {ids.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(ids.numel())};
}

}  // namespace

const CpuKernels* kernels_for(const at::TensorOptions& options, ComputeType type) {
  return options.device().is_cpu() && options.dtype() == at::kFloat ? cpu_kernels(type) : nullptr;
}

PackedWeight weight_of(const LinearWeights& layer) {
  const at::Tensor& weight = layer.weight;
  if (weight.scalar_type() == at::kFloat) return packed_as(layer, weight);
  return {.kernels = layer.packed_by,
          .outputs = layer.packed_rows,
          .inputs = weight.size(1),
          .halves = static_cast<const std::uint16_t*>(weight.data_ptr()),
          .fp16 = weight.scalar_type() == at::kHalf};
}

LinearWeights packed(const LinearWeights& layer, ComputeType type) {
  const at::Tensor& weight = layer.weight;
  const CpuKernels* const kernels = kernels_for(weight.options(), type);
  if (kernels == nullptr || weight.dim() != 2) return layer;
  LinearWeights result{
      .weight = at::empty({ceil_div(layer.rows(), panel_width), weight.size(1), panel_width}, weight.options()),
      .bias = layer.bias,
      .packed_by = kernels,
      .packed_rows = layer.rows()};
  pack_weight(matrix_of(weight), weight_of(result));
  return result;
}

bool rounds_at_each_use(const LinearWeights& layer) {
  return layer.packed_by != nullptr && layer.packed_by->bf16 && layer.weight.scalar_type() == at::kFloat;
}

LinearWeights narrowed(LinearWeights layer) {
  if (!rounds_at_each_use(layer)) return layer;
  if (layer.casts && layer.casts->weight.defined()) {
    layer.weight = layer.casts->weight;
    return layer;
  }
  const WeightRounder round(weight_of(layer));
  const at::Tensor wide = std::exchange(layer.weight, at::empty(layer.weight.sizes(), at::kBFloat16));
  auto* const halves = static_cast<std::uint16_t*>(layer.weight.data_ptr());
  constexpr Index grain = Index{1} << 13;
  parallel_ranges(wide.numel(), grain, [&](Index begin, Index end) {
    thread_local Buffer buffer;
    round(floats(wide) + begin, end - begin, buffer.reserve(grain));
    layer.packed_by->narrow(buffer.data(), end - begin, halves + begin);
  });
  if (layer.casts) layer.casts->weight = layer.weight;
  return layer;
}

PackedWeight operand_of(const LinearWeights& layer) {
  return layer.casts && rounds_at_each_use(layer) ? weight_of(narrowed(layer)) : weight_of(layer);
}

LinearWeights with_quantized(LinearWeights layer) {
  if (layer.packed_by != nullptr) layer.quantized = std::make_shared<QuantizedWeight>(weight_of(layer));
  return layer;
}

at::Tensor linear(const at::Tensor& input, const LinearWeights& layer, Remake remake_input) {
  at::Tensor out = new_matrix(input.size(0), layer.rows());
  if (layer.quantized) {
    layer.quantized->project(matrix_of(input), floats(layer.bias), matrix_of(out));
  } else {
    project(matrix_of(input), operand_of(layer), floats(layer.bias), matrix_of(out));
  }
  const at::Tensor narrow = layer.low_rank ? add_low_rank(input, *layer.low_rank, out) : at::Tensor();
  const at::Tensor& down = layer.low_rank ? layer.low_rank->down.weight : layer.weight;
  if (!needs_backward({input, layer.weight, down, layer.bias})) return out;
  return with_backward(
      {input, layer.weight, down, layer.bias}, {out},
      LinearBackward{.layer = layer,
                     .remake_input = input_for_backward(input, {layer.weight, down}, std::move(remake_input)),
                     .narrow = narrow,
                     .input_trains = input.requires_grad()})[0];
}

at::Tensor embed(const at::Tensor& ids, const LinearWeights& table) {
  at::Tensor rows = new_matrix(ids.numel(), table.weight.size(1));
  const PackedWeight weight = weight_of(table);
  thread_local Buffer buffer;
  float* out = floats(rows);
  for (const std::int64_t id : ids_in(ids)) {
    const float* const lane = weight.panel(id - id % panel_width, 0, weight.inputs, buffer) + id % panel_width;
    for (Index input = 0; input < weight.inputs; ++input) *out++ = lane[input * panel_width];
  }
  if (weight.kernels->bf16) WeightRounder{weight}(floats(rows), rows.numel(), floats(rows));
  if (!needs_backward({table.weight})) return rows;
  return with_backward({table.weight}, {rows}, [ids, table](const Tensors& d) {
    const PackedWeight sums = packed_as(table, gradient_of(table.weight));
    const float* term = floats(d[0]);
    for (const std::int64_t id : ids_in(ids)) {
      for (Index input = 0; input < sums.inputs; ++input) *sums.at(id, input) += *term++;
    }
    return Tensors{};
  })[0];
}

}  // namespace troupe::cpu
