#include "engines/ops/linear.h"

#include <ATen/core/List.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <c10/core/GradMode.h>

#include <numeric>

#include "engines/ops/backward.h"
#include "engines/ops/matrix_product.h"
#include "engines/ops/recycler.h"
#include "engines/ops/twins.h"
#include "engines/support/interrupt.h"

namespace troupe {
namespace {

using Remake = std::function<at::Tensor()>;

Matrix matrix_of(const at::Tensor& tensor) {
  return {.data = floats(tensor), .rows = tensor.size(0), .columns = tensor.size(1)};
}

/// `values` is the layer's weight or its gradient.
PackedWeight packed_as(const LinearWeights& layer, const at::Tensor& values) {
  return {.kernels = layer.packed_by, .data = floats(values), .outputs = layer.packed_rows, .inputs = values.size(1)};
}

PackedWeight weight_of(const LinearWeights& layer) {
  return packed_as(layer, layer.weight);
}

/// What the backward pass calls for a product's input: nothing if no weight trains, so that the input is not kept.
Remake input_for_backward(const at::Tensor& input, at::TensorList weights, Remake remake) {
  if (!needs_backward(weights)) return nullptr;
  return remake ? std::move(remake) : [input] { return input; };
}

/// Computes in the input's type. Autograd would keep each cast of the weight, and sum a bf16 weight's gradient in bf16.
at::Tensor plain_product(const at::Tensor& input, const LinearWeights& layer, Remake remake = nullptr) {
  const at::ScalarType type = input.scalar_type();
  if (type == at::kFloat && layer.weight.scalar_type() == type) return at::linear(input, layer.weight, layer.bias);
  const auto cast = [type](const at::Tensor& tensor) { return tensor.defined() ? tensor.detach().to(type) : tensor; };
  at::Tensor out = at::linear(input.detach(), cast(layer.weight), cast(layer.bias));
  if (!needs_backward({input, layer.weight, layer.bias})) return out;
  const auto backward = [layer, cast, input_trains = input.requires_grad(),
                         again = input_for_backward(input, {layer.weight}, std::move(remake))](const Tensors& d) {
    if (again) gradient_of(layer.weight).add_(d[0].t().mm(again()));
    if (layer.bias.defined() && layer.bias.requires_grad())
      gradient_of(layer.bias).add_(d[0].sum(0, false, at::kFloat));
    return Tensors{input_trains ? d[0].mm(cast(layer.weight)) : at::Tensor()};
  };
  return with_backward({input, layer.weight, layer.bias}, {out}, backward)[0];
}

at::Tensor plain_embed(const at::Tensor& ids, const at::Tensor& table, at::ScalarType type) {
  if (type == at::kFloat) return at::embedding(table, ids);
  at::Tensor rows = at::embedding(table.detach(), ids).to(type);
  if (!needs_backward({table})) return rows;
  return with_backward({table}, {rows}, [ids, table](const Tensors& d) {
    // Unlike index_add_, it sums in a fixed order on a GPU.
    gradient_of(table).index_put_(c10::List<std::optional<at::Tensor>>({ids}), d[0].to(at::kFloat),
                                  /*accumulate=*/true);
    return Tensors{};
  })[0];
}

at::Tensor plain_linear(const at::Tensor& input, const LinearWeights& layer, const Remake& remake) {
  at::Tensor out = plain_product(input, layer, remake);
  if (!layer.low_rank) return out;
  const LowRank& update = *layer.low_rank;
  const Tensors narrow = plain_product(input, update.down, remake).mul(update.scale).split(update.rank(), 1);
  for (std::size_t index = 0; index < narrow.size(); ++index) {
    const LowRank::Part& part = update.parts[index];
    out.narrow(1, part.first_row, part.up.rows()).add_(plain_product(narrow[index], part.up));
  }
  return out;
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
  if (d_input.defined()) project_back(matrix_of(d_out), weight_of(layer), matrix_of(d_input), into);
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

at::Tensor look_up(std::span<const std::int64_t> ids, const LinearWeights& table) {
  at::Tensor rows = new_matrix(std::ssize(ids), table.weight.size(1));
  for_each_entry(ids, weight_of(table), rows, [](float stored, float& out) { out = stored; });
  return rows;
}

}  // namespace

LinearWeights LinearWeights::packed() const {
  const CpuKernels* const kernels = cpu_kernels_for(weight);
  if (kernels == nullptr || weight.dim() != 2) return *this;
  LinearWeights result{
      .weight = at::empty({ceil_div(rows(), panel_width), weight.size(1), panel_width}, weight.options()),
      .bias = bias,
      .packed_by = kernels,
      .packed_rows = rows()};
  pack_weight(matrix_of(weight), weight_of(result));
  return result;
}

LinearWeights LinearWeights::with_quantized() const {
  LinearWeights copy = *this;
  if (packed_by != nullptr) copy.quantized = std::make_shared<QuantizedWeight>(weight_of(*this));
  return copy;
}

at::Tensor LinearWeights::weight_rows(std::int64_t first, std::int64_t count) const {
  if (packed_by == nullptr) return weight.detach().narrow(0, first, count);
  std::vector<std::int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return look_up(ids, *this);
}

at::Tensor linear(const at::Tensor& input, const LinearWeights& layer, std::function<at::Tensor()> remake_input) {
  throw_if_interrupted();
  if (layer.packed_by == nullptr) return plain_linear(input, layer, remake_input);

  at::Tensor out = new_matrix(input.size(0), layer.rows());
  if (layer.quantized) {
    layer.quantized->project(matrix_of(input), floats(layer.bias), matrix_of(out));
  } else {
    project(matrix_of(input), weight_of(layer), floats(layer.bias), matrix_of(out));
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

at::Tensor embed(std::span<const std::int64_t> ids, const LinearWeights& table, at::ScalarType type) {
  if (table.packed_by == nullptr) return plain_embed(to_tensor(ids, table.weight.device()), table.weight, type);

  at::Tensor rows = look_up(ids, table);
  if (!needs_backward({table.weight})) return rows;
  return with_backward({table.weight}, {rows}, [kept = std::vector(ids.begin(), ids.end()), table](const Tensors& d) {
    for_each_entry(kept, packed_as(table, gradient_of(table.weight)), d[0],
                   [](float& sum, float term) { sum += term; });
    return Tensors{};
  })[0];
}

}  // namespace troupe
