#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>

#include "engines/ops/common/autograd.h"
#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cpu/recycler.h"
#include "engines/ops/cpu/rows.h"

namespace troupe::cpu {
namespace {

/// A norm that each row applies to `count` pieces, side by side from `first_column` on.
struct Norm {
  const CpuKernels* kernels;
  LinearWeights layer;
  NormKind kind;
  Index first_column = 0;
  Index count = 1;

  [[nodiscard]] NormRow row() const {
    return {.width = layer.weight.size(0),
            .eps = static_cast<float>(kind.eps),
            .layer_norm = kind.layer_norm,
            .zero_centered = kind.zero_centered,
            .weight = floats(layer.weight),
            .bias = floats(layer.bias)};
  }

  void forward(const at::Tensor& input, const at::Tensor& out) const {
    const NormRow norm = row();
    for_each_piece(input, [&](Index, Index at) { kernels->normalize(norm, floats(input) + at, floats(out) + at); });
  }

  /// The pieces of `d_input` become their gradient, plus what `d_bypass` holds there if it is defined.
  void backward(const at::Tensor& input, const at::Tensor& d_out, const at::Tensor& d_bypass,
                const at::Tensor& d_input) const {
    const NormRow norm = row();
    const Index task_rows = rows_per_task(input.size(1));
    const bool trains = layer.weight.requires_grad();
    const at::Tensor d_weight_by_task =
        trains ? at::zeros({ceil_div(input.size(0), task_rows), norm.width}, input.options()) : at::Tensor();
    for_each_piece(input, [&](Index index, Index at) {
      if (d_bypass.defined()) {
        std::copy_n(floats(d_bypass) + at, norm.width, floats(d_input) + at);
      } else {
        std::fill_n(floats(d_input) + at, norm.width, 0.0F);
      }
      kernels->norm_backward(norm, floats(input) + at, floats(d_out) + at, floats(d_input) + at,
                             trains ? row_of(d_weight_by_task, index / task_rows).data() : nullptr);
    });
    if (trains) add_rows(*kernels, d_weight_by_task, floats(gradient_of(layer.weight)));
    if (layer.bias.defined() && layer.bias.requires_grad()) {
      add_rows(*kernels, d_out.narrow(1, first_column, count * norm.width).reshape({-1, norm.width}).contiguous(),
               floats(gradient_of(layer.bias)));
    }
  }

  /// Calls body(row, offset of the piece in `matrix`).
  template <class Body>
  void for_each_piece(const at::Tensor& matrix, const Body& body) const {
    const Index columns = matrix.size(1);
    const Index width = layer.weight.size(0);
    for_each_row(matrix, [&](Index index) {
      for (Index piece = 0; piece < count; ++piece) body(index, index * columns + first_column + piece * width);
    });
  }
};

}  // namespace

at::Tensor normalize(const CpuKernels& kernels, const at::Tensor& input, const LinearWeights& layer, NormKind kind) {
  const Norm norm{.kernels = &kernels, .layer = layer, .kind = kind};

  at::Tensor out = new_matrix_like(input);
  norm.forward(input, out);
  if (!needs_backward({input, layer.weight, layer.bias})) return out;
  return with_backward({input, layer.weight, layer.bias}, {out}, [norm, input](const Tensors& d) {
    const at::Tensor d_input = at::empty_like(input);
    norm.backward(input, d[0], {}, d_input);
    return Tensors{d_input};
  })[0];
}

at::Tensor normalize_heads(const CpuKernels& kernels, const at::Tensor& qkv, HeadShape shape,
                           const LinearWeights& queries, const LinearWeights& keys, NormKind kind) {
  const Norm of_queries{.kernels = &kernels, .layer = queries, .kind = kind, .count = shape.heads};
  const Norm of_keys{
      .kernels = &kernels, .layer = keys, .kind = kind, .first_column = shape.key_column(0), .count = shape.kv_heads};
  const auto with_values_of = [first = shape.value_column(0)](const at::Tensor& from) {
    at::Tensor to = new_matrix_like(from);
    for_each_row(from,
                 [&](Index row) { std::ranges::copy(row_of(from, row).subspan(first), &row_of(to, row)[first]); });
    return to;
  };
  at::Tensor out = with_values_of(qkv);
  of_queries.forward(qkv, out);
  of_keys.forward(qkv, out);
  if (!needs_backward({qkv, queries.weight, keys.weight})) return out;
  return with_backward({qkv, queries.weight, keys.weight}, {out}, [=](const Tensors& d) {
    const at::Tensor d_qkv = with_values_of(d[0]);
    of_queries.backward(qkv, d[0], {}, d_qkv);
    of_keys.backward(qkv, d[0], {}, d_qkv);
    return Tensors{d_qkv};
  })[0];
}

Normed add_norm(const CpuKernels& kernels, const at::Tensor& residual, const at::Tensor& delta,
                const LinearWeights& layer, NormKind kind) {
  const Norm norm{.kernels = &kernels, .layer = layer, .kind = kind};

  const NormRow row = norm.row();
  Normed out{.sum = new_matrix_like(residual), .normed = new_matrix_like(residual)};
  norm.for_each_piece(residual, [&](Index, Index at) {
    norm.kernels->add_norm(row, floats(residual) + at, floats(delta) + at, floats(out.sum) + at,
                           floats(out.normed) + at);
  });
  if (!needs_backward({residual, delta, layer.weight, layer.bias})) return out;
  const Tensors linked = with_backward({residual, delta, layer.weight, layer.bias}, {out.sum, out.normed},
                                       [norm, sum = out.sum.variable_data()](const Tensors& d) {
                                         const at::Tensor d_sum = at::empty_like(sum);
                                         norm.backward(sum, d[1], d[0], d_sum);
                                         return Tensors{d_sum, d_sum};
                                       });
  return {.sum = linked[0], .normed = linked[1]};
}

at::Tensor activate(const CpuKernels& kernels, const at::Tensor& input, Activation kind) {
  const Index in_width = input.size(1);
  const Index width = is_gated(kind) ? in_width / 2 : in_width;
  at::Tensor out = new_matrix(input.size(0), width);
  for_each_row(input, [&](Index row) {
    kernels.activate(kind, floats(input) + row * in_width, width, floats(out) + row * width);
  });
  if (!needs_backward({input})) return out;
  return with_backward({input}, {out}, [=, &kernels](const Tensors& d) {
    const at::Tensor d_input = at::empty_like(input);
    for_each_row(input, [&](Index row) {
      kernels.activate_backward(kind, floats(input) + row * in_width, floats(d[0]) + row * width, width,
                                floats(d_input) + row * in_width);
    });
    return Tensors{d_input};
  })[0];
}

at::Tensor gated(const CpuKernels& kernels, const at::Tensor& values, const at::Tensor& given_gates, GateKind kind) {
  const Index width = values.size(1);
  const at::Tensor gates = given_gates.size(1) == width ? given_gates : given_gates.expand_as(values).contiguous();
  const auto gates_of = [gates](Index row) { return floats(gates) + row * gates.stride(0); };
  at::Tensor out = new_matrix_like(values);
  for_each_row(values, [&](Index row) {
    kernels.gate(kind, row_of(values, row).data(), gates_of(row), width, row_of(out, row).data());
  });
  if (!needs_backward({values, gates})) return out;
  return with_backward({values, gates}, {out}, [=, &kernels](const Tensors& d) {
    Tensors inputs{at::empty_like(values), at::empty_like(values)};
    for_each_row(values, [&](Index row) {
      kernels.gate_backward(kind, row_of(values, row).data(), gates_of(row), row_of(d[0], row).data(), width,
                            row_of(inputs[0], row).data(), row_of(inputs[1], row).data());
    });
    return inputs;
  })[0];
}

}  // namespace troupe::cpu
