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

MatrixView view_of(const at::Tensor& matrix) {
  return {
      .at = {.data = floats(matrix), .row_step = matrix.size(1)}, .rows = matrix.size(0), .columns = matrix.size(1)};
}

Tensors linear_backward(const Routines& routines, const at::Tensor& input, const Affine& layer,
                        const at::Tensor& d_out) {
  throw_if_interrupted();
  if (layer.bias.defined() && layer.bias.requires_grad()) add_rows(routines, d_out, gradient_of(layer.bias));
  if (layer.weight.requires_grad()) {
    multiply(routines, view_of(d_out).transposed(), view_of(input),
             {.data = gradient_of(layer.weight), .accumulate = true});
  }
  at::Tensor d_input = at::empty(input.sizes(), input.options());
  multiply(routines, view_of(d_out), view_of(layer.weight), {.data = floats(d_input)});
  return {d_input};
}

}  // namespace

Affine Affine::frozen() const {
  Affine copy{.bias = bias.defined() ? bias.detach().clone() : at::Tensor()};
  const Routines* const routines = routines_for(weight);
  if (routines != nullptr && weight.dim() == 2) {
    copy.packed = std::make_shared<PackedMatrix>(*routines, view_of(weight).transposed());
  } else {
    copy.weight = weight.detach().clone();
  }
  return copy;
}

Affine Affine::with_quantized() const {
  Affine copy = *this;
  if (packed) copy.quantized = std::make_shared<PackedMatrix>(packed->quantized());
  return copy;
}

at::Tensor Affine::weight_rows(std::int64_t first, std::int64_t count) const {
  if (!packed) return weight.detach().narrow(0, first, count);
  std::vector<std::int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), first);
  return embed(rows, *this);
}

at::Tensor linear(const at::Tensor& input, const Affine& layer) {
  throw_if_interrupted();
  if (layer.packed) {
    at::Tensor out = at::empty({input.size(0), layer.packed->columns()}, input.options());
    multiply(view_of(input), layer.quantized ? *layer.quantized : *layer.packed,
             {.data = floats(out), .bias = floats(layer.bias)});
    return out;
  }
  const Routines* const routines = routines_for(input);
  if (routines == nullptr) return at::linear(input, layer.weight, layer.bias);

  at::Tensor out = at::empty({input.size(0), layer.weight.size(0)}, input.options());
  multiply(*routines, view_of(input), view_of(layer.weight).transposed(),
           {.data = floats(out), .bias = floats(layer.bias)});
  if (!needs_backward({input, layer.weight, layer.bias})) return out;
  return with_backward({input, layer.weight, layer.bias}, {out}, [routines, input, layer](const Tensors& d) {
    return linear_backward(*routines, input, layer, d[0]);
  })[0];
}

at::Tensor embed(std::span<const std::int64_t> ids, const Affine& table) {
  if (table.packed) {
    const Index width = table.packed->depth();
    at::Tensor out = at::empty({std::ssize(ids), width}, at::device(at::kCPU).dtype(at::kFloat));
    for (Index row = 0; row < std::ssize(ids); ++row) table.packed->copy_column(ids[row], floats(out) + row * width);
    return out;
  }
  const at::Tensor index = to_tensor(ids, table.weight.device());
  const Routines* const routines = routines_for(table.weight);
  if (routines == nullptr || !needs_backward({table.weight})) return at::embedding(table.weight, index);

  // LibTorch's own backward pass would build a gradient as large as the table.
  const auto add_to_rows = [routines, index, weight = table.weight](const Tensors& d) {
    const Index width = weight.size(1);
    float* const gradient = gradient_of(weight);
    for (Index row = 0; row < index.size(0); ++row) {
      routines->add(floats(d[0]) + row * width, width, gradient + index.data_ptr<std::int64_t>()[row] * width);
    }
    return Tensors{};
  };
  return with_backward({table.weight}, {at::embedding(table.weight.detach(), index)}, add_to_rows)[0];
}

}  // namespace troupe
