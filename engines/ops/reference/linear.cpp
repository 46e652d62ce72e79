#include <ATen/core/List.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/reference/reference_ops.h"

namespace troupe::reference {
namespace {

/// Computes in the input's type. Autograd would keep each cast of the weight, and sum a bf16 weight's gradient in bf16.
at::Tensor product(const at::Tensor& input, const LinearWeights& layer, AddProduct add_product,
                   Remake remake = nullptr) {
  const at::ScalarType type = input.scalar_type();
  if (type == at::kFloat && layer.weight.scalar_type() == type) return at::linear(input, layer.weight, layer.bias);
  at::Tensor out = at::linear(input.detach(), layer.weight_in(type), layer.bias_in(type));
  if (!needs_backward({input, layer.weight, layer.bias})) return out;
  const auto backward = [layer, add_product, type, input_trains = input.requires_grad(),
                         again = input_for_backward(input, {layer.weight}, std::move(remake))](const Tensors& d) {
    if (again) add_product(gradient_of(layer.weight), d[0], again());
    if (layer.bias.defined() && layer.bias.requires_grad())
      gradient_of(layer.bias).add_(d[0].sum(0, false, at::kFloat));
    return Tensors{input_trains ? d[0].mm(layer.weight_in(type)) : at::Tensor()};
  };
  return with_backward({input, layer.weight, layer.bias}, {out}, backward)[0];
}

}  // namespace

void add_rounded_product(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right) {
  sum.add_(left.t().mm(right));
}

at::Tensor embed(const at::Tensor& ids, const at::Tensor& table, at::ScalarType type) {
  if (type == at::kFloat) return at::embedding(table, ids);
  at::Tensor rows = cast_part(at::embedding(table.detach(), ids), table, type);
  if (!needs_backward({table})) return rows;
  return with_backward({table}, {rows}, [ids, table](const Tensors& d) {
    // Unlike index_add_, it sums in a fixed order on a GPU.
    gradient_of(table).index_put_(c10::List<std::optional<at::Tensor>>({ids}), d[0].to(at::kFloat),
                                  /*accumulate=*/true);
    return Tensors{};
  })[0];
}

at::Tensor linear(const at::Tensor& input, const LinearWeights& layer, const Remake& remake_input,
                  AddProduct add_product) {
  at::Tensor out = product(input, layer, add_product, remake_input);
  if (!layer.low_rank) return out;
  const LowRank& update = *layer.low_rank;
  const Tensors narrow =
      product(input, update.down, add_product, remake_input).mul(update.scale).split(update.rank(), 1);
  for (std::size_t index = 0; index < narrow.size(); ++index) {
    const LowRank::Part& part = update.parts[index];
    out.narrow(1, part.first_row, part.up.rows()).add_(product(narrow[index], part.up, add_product));
  }
  return out;
}

}  // namespace troupe::reference
