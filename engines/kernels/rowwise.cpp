#include "engines/kernels/rowwise.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/zeros.h>

#include "engines/kernels/backward.h"
#include "engines/kernels/buffer.h"
#include "engines/kernels/cores.h"
#include "engines/kernels/twins.h"

namespace troupe {
namespace {

at::Tensor empty_like(const at::Tensor& tensor) {
  return at::empty(tensor.sizes(), tensor.options());
}

template <class Body>
void for_each_row(const at::Tensor& matrix, const Body& body) {
  parallel_ranges(matrix.size(0), rows_per_task(matrix.size(1)), [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) body(row);
  });
}

Normed plain_add_norm(const at::Tensor& residual, const at::Tensor& delta, const Affine& layer, NormKind kind) {
  const at::Tensor sum = residual.add(delta);
  const Index width = sum.size(1);
  return {.sum = sum,
          .normed = kind.centered ? at::layer_norm(sum, {width}, layer.weight, layer.bias, kind.eps)
                                  : at::rms_norm(sum, {width}, layer.weight, kind.eps)};
}

Tensors add_norm_backward(const Routines& routines, const NormRow& norm, const Affine& layer, const at::Tensor& sum,
                          const Tensors& d) {
  const Index width = norm.width;
  const Index task_rows = rows_per_task(width);
  const at::Tensor d_sum = empty_like(sum);
  const at::Tensor d_weight_by_task = at::zeros({ceil_div(sum.size(0), task_rows), width}, sum.options());
  for_each_row(sum, [&](Index row) {
    float* const d_row = floats(d_sum) + row * width;
    if (d[0].defined()) {
      std::copy_n(floats(d[0]) + row * width, width, d_row);
    } else {
      std::fill_n(d_row, width, 0.0F);
    }
    routines.norm_backward(norm, floats(sum) + row * width, floats(d[1]) + row * width, d_row,
                           floats(d_weight_by_task) + row / task_rows * width);
  });
  if (layer.weight.requires_grad()) add_rows(routines, d_weight_by_task, floats(gradient_of(layer.weight)));
  if (layer.bias.defined() && layer.bias.requires_grad()) add_rows(routines, d[1], floats(gradient_of(layer.bias)));
  return {d_sum, d_sum};
}

at::Tensor plain_activate(const at::Tensor& input, Activation kind) {
  if (kind == Activation::gelu_tanh) return at::gelu(input, "tanh");
  const Tensors halves = input.chunk(2, 1);
  return at::silu(halves[0]).mul(halves[1]);
}

}  // namespace

Normed add_norm(const at::Tensor& residual, const at::Tensor& delta, const Affine& layer, NormKind kind) {
  const Routines* const routines = routines_for(residual);
  if (routines == nullptr) return plain_add_norm(residual, delta, layer, kind);

  const NormRow norm{.width = residual.size(1),
                     .eps = static_cast<float>(kind.eps),
                     .centered = kind.centered,
                     .weight = floats(layer.weight),
                     .bias = floats(layer.bias)};
  Normed out{.sum = empty_like(residual), .normed = empty_like(residual)};
  for_each_row(residual, [&](Index row) {
    const Index at = row * norm.width;
    routines->add_norm(norm, floats(residual) + at, floats(delta) + at, floats(out.sum) + at, floats(out.normed) + at);
  });
  if (!needs_backward({residual, delta, layer.weight, layer.bias})) return out;
  const Tensors linked = with_backward({residual, delta, layer.weight, layer.bias}, {out.sum, out.normed},
                                       [routines, norm, layer, sum = out.sum.variable_data()](const Tensors& d) {
                                         return add_norm_backward(*routines, norm, layer, sum, d);
                                       });
  return {.sum = linked[0], .normed = linked[1]};
}

at::Tensor activate(const at::Tensor& input, Activation kind) {
  const Routines* const routines = routines_for(input);
  if (routines == nullptr) return plain_activate(input, kind);

  const Index in_width = input.size(1);
  const Index width = kind == Activation::gated_silu ? in_width / 2 : in_width;
  at::Tensor out = at::empty({input.size(0), width}, input.options());
  for_each_row(input, [&](Index row) {
    routines->activate(kind, floats(input) + row * in_width, width, floats(out) + row * width);
  });
  if (!needs_backward({input})) return out;
  return with_backward({input}, {out}, [=](const Tensors& d) {
    const at::Tensor d_input = empty_like(input);
    for_each_row(input, [&](Index row) {
      routines->activate_backward(kind, floats(input) + row * in_width, floats(d[0]) + row * width, width,
                                  floats(d_input) + row * in_width);
    });
    return Tensors{d_input};
  })[0];
}

}  // namespace troupe
