#include "engines/kernels/linear.h"

#include <ATen/ops/embedding.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>

#include <numeric>

#include "engines/kernels/backward.h"
#include "engines/kernels/matrix_product.h"
#include "engines/kernels/twins.h"
#include "engines/support/interrupt.h"

namespace troupe {
namespace {

Matrix matrix_of(const at::Tensor& tensor) {
  return {.data = floats(tensor), .rows = tensor.size(0), .columns = tensor.size(1)};
}

/// `values` is the layer's weight or its gradient.
PackedWeight packed_as(const Affine& layer, const at::Tensor& values) {
  return {.routines = layer.packed_by, .data = floats(values), .outputs = layer.packed_rows, .inputs = values.size(1)};
}

Tensors linear_backward(const std::function<at::Tensor()>& input, const Affine& layer, const at::Tensor& d_out) {
  throw_if_interrupted();
  if (layer.bias.defined() && layer.bias.requires_grad()) {
    add_rows(*layer.packed_by, d_out, floats(gradient_of(layer.bias)));
  }
  if (layer.weight.requires_grad()) {
    add_weight_gradient(matrix_of(d_out), matrix_of(input()), packed_as(layer, gradient_of(layer.weight)));
  }
  const at::Tensor d_input = at::empty({d_out.size(0), layer.weight.size(1)}, d_out.options());
  project_back(matrix_of(d_out), packed_as(layer, layer.weight), matrix_of(d_input));
  return {d_input};
}

/// Calls visit(entry of the table, entry of `rows`) along each id's row.
template <class Visit>
void for_each_entry(std::span<const std::int64_t> ids, const PackedWeight& table, const at::Tensor& rows,
                    const Visit& visit) {
  float* entry = floats(rows);
  for (const std::int64_t id : ids) {
    float* const first = table.at(id, 0);
    for (Index input = 0; input < table.inputs; ++input) visit(first[input * panel_width], *entry++);
  }
}

at::Tensor look_up(std::span<const std::int64_t> ids, const Affine& table) {
  at::Tensor rows = at::empty({std::ssize(ids), table.weight.size(1)}, table.weight.options());
  for_each_entry(ids, packed_as(table, table.weight), rows, [](float stored, float& out) { out = stored; });
  return rows;
}

}  // namespace

Affine Affine::packed() const {
  const Routines* const routines = routines_for(weight);
  if (routines == nullptr || weight.dim() != 2) return *this;
  Affine result{.weight = at::empty({ceil_div(rows(), panel_width), weight.size(1), panel_width}, weight.options()),
                .bias = bias,
                .packed_by = routines,
                .packed_rows = rows()};
  pack_weight(matrix_of(weight), packed_as(result, result.weight));
  return result;
}

Affine Affine::with_quantized() const {
  Affine copy = *this;
  if (packed_by != nullptr) copy.quantized = std::make_shared<QuantizedWeight>(packed_as(*this, weight));
  return copy;
}

at::Tensor Affine::weight_rows(std::int64_t first, std::int64_t count) const {
  if (packed_by == nullptr) return weight.detach().narrow(0, first, count);
  std::vector<std::int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return look_up(ids, *this);
}

at::Tensor linear(const at::Tensor& input, const Affine& layer, std::function<at::Tensor()> remake_input) {
  throw_if_interrupted();
  if (layer.packed_by == nullptr) return at::linear(input, layer.weight, layer.bias);

  at::Tensor out = at::empty({input.size(0), layer.rows()}, input.options());
  if (layer.quantized) {
    layer.quantized->project(matrix_of(input), floats(layer.bias), matrix_of(out));
  } else {
    project(matrix_of(input), packed_as(layer, layer.weight), floats(layer.bias), matrix_of(out));
  }
  if (!needs_backward({input, layer.weight, layer.bias})) return out;
  if (!remake_input) remake_input = [input] { return input; };
  return with_backward(
      {input, layer.weight, layer.bias}, {out},
      [remake = std::move(remake_input), layer](const Tensors& d) { return linear_backward(remake, layer, d[0]); })[0];
}

at::Tensor embed(std::span<const std::int64_t> ids, const Affine& table) {
  if (table.packed_by == nullptr) return at::embedding(table.weight, to_tensor(ids, table.weight.device()));

  at::Tensor rows = look_up(ids, table);
  if (!needs_backward({table.weight})) return rows;
  return with_backward({table.weight}, {rows}, [kept = std::vector(ids.begin(), ids.end()), table](const Tensors& d) {
    for_each_entry(kept, packed_as(table, gradient_of(table.weight)), d[0],
                   [](float& sum, float term) { sum += term; });
    return Tensors{};
  })[0];
}

}  // namespace troupe
