#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/searchsorted.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "engines/ops/common/autograd.h"
#include "engines/ops/reference/reference_ops.h"

namespace troupe::reference {
namespace {

/// A choice is one of a row's experts. This sorts them by expert, on the device, with other ranks' experts last.
struct ExpertOrder {
  explicit ExpertOrder(const ExpertInput& input) : per_row(input.experts.size(1)), experts(input.count) {
    at::Tensor keys = input.experts.flatten();
    if (!input.has_all) {
      keys = keys.sub(input.first);
      keys = keys.masked_fill(keys.lt(0), input.count);
    }
    std::tie(keys, choices) = keys.sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
    rows = choices.div(per_row, "trunc");
    places = at::empty_like(choices).scatter_(0, choices, at::arange(choices.size(0), choices.options()));
    ends = at::searchsorted(keys, at::arange(experts, keys.options()), /*out_int32=*/true, /*right=*/true);
    if (!input.has_all) elsewhere = keys.ge(experts).unsqueeze(1);
  }

  /// Each of these two is the other's backward pass, and neither needs atomic additions.
  [[nodiscard]] at::Tensor spread(const at::Tensor& by_row) const { return by_row.index_select(0, rows); }
  [[nodiscard]] at::Tensor collect(const at::Tensor& by_choice) const {
    return by_choice.index_select(0, places).unflatten(0, {-1, per_row}).sum(1);
  }

  Index per_row;
  Index experts;
  at::Tensor choices;
  at::Tensor rows;
  at::Tensor places;
  at::Tensor ends;
  at::Tensor elsewhere;  ///< Undefined if this rank has every expert.
};

/// Pads the last `dims` dimensions with zeros, since `_grouped_mm` needs rows that start on multiples of 16 bytes. Only
/// a LoRA rank is ever such a size in a published model.
at::Tensor aligned(const at::Tensor& tensor, Index dims) {
  constexpr Index alignment = 8;
  std::vector<Index> padding;
  for (Index dim = 1; dim <= dims; ++dim) padding.insert(padding.end(), {0, -tensor.size(-dim) & (alignment - 1)});
  const bool is_aligned = std::ranges::all_of(padding, [](Index size) { return size == 0; });
  return is_aligned ? tensor.contiguous() : at::constant_pad_nd(tensor, padding);
}

/// [experts, out, in], in `type`.
at::Tensor stack_of(const LinearWeights& layer, Index experts, at::ScalarType type) {
  return layer.weight_in(type).unflatten(0, {experts, -1});
}

/// Multiplies each sorted choice by its expert's matrix. As in `linear`, the weight's gradient is summed in fp32.
at::Tensor grouped_product(const at::Tensor& input, const LinearWeights& layer, const ExpertOrder& order,
                           Remake remake) {
  const at::Tensor& weight = layer.weight;
  const auto multiply = [layer, order](const at::Tensor& left, bool transposed) {
    const at::Tensor stack = stack_of(layer, order.experts, left.scalar_type());
    const at::Tensor right = aligned(stack, 2);
    const at::Tensor out = at::_grouped_mm(aligned(left, 1), transposed ? right.mT() : right, order.ends)
                               .narrow(1, 0, stack.size(transposed ? 1 : 2));
    // The product leaves the rows after the last group uninitialised.
    return order.elsewhere.defined() ? out.masked_fill(order.elsewhere, 0) : out.contiguous().variable_data();
  };
  at::Tensor out = multiply(input.detach(), /*transposed=*/true);
  if (!needs_backward({input, weight})) return out;
  const auto backward = [weight, order, multiply, input_trains = input.requires_grad(),
                         again = input_for_backward(input, {weight}, std::move(remake))](const Tensors& d) {
    if (again) {
      const at::Tensor sums = at::_grouped_mm(aligned(d[0], 1).t(), aligned(again().detach(), 1), order.ends);
      gradient_of(weight)
          .unflatten(0, {order.experts, -1})
          .add_(sums.narrow(1, 0, d[0].size(1)).narrow(2, 0, weight.size(1)));
    }
    return Tensors{input_trains ? multiply(d[0], /*transposed=*/false) : at::Tensor()};
  };
  return with_backward({input, weight}, {out}, backward)[0];
}

/// `product(input, stack, is_own_input)` multiplies by one stack of matrices.
template <class Product>
at::Tensor with_low_rank(const at::Tensor& input, const LinearWeights& layer, const Product& product) {
  at::Tensor out = product(input, layer, true);
  if (!layer.low_rank) return out;
  const at::Tensor narrow = product(input, layer.low_rank->down, true).mul(layer.low_rank->scale);
  return out.add(product(narrow, layer.low_rank->parts.front().up, false));
}

at::Tensor grouped_linear(const at::Tensor& input, const LinearWeights& layer, const ExpertOrder& order,
                          const Remake& remake) {
  return with_low_rank(input, layer, [&](const at::Tensor& left, const LinearWeights& stack, bool is_own_input) {
    return grouped_product(left, stack, order, is_own_input ? remake : nullptr);
  });
}

using Move = at::Tensor (ExpertOrder::*)(const at::Tensor&) const;

at::Tensor moved(const at::Tensor& input, const ExpertOrder& order, Move forth, Move back) {
  at::Tensor out = (order.*forth)(input.detach());
  if (!needs_backward({input})) return out;
  return with_backward({input}, {out}, [order, back](const Tensors& d) { return Tensors{(order.*back)(d[0])}; })[0];
}

}  // namespace

at::Tensor mix_experts(const ExpertInput& input) {
  const ExpertOrder order(input);
  const at::Tensor projected =
      grouped_linear(moved(input.input, order, &ExpertOrder::spread, &ExpertOrder::collect), input.gate_up, order,
                     [order, rows = input.input.detach()] { return order.spread(rows); });
  const auto weighted = [](const Tensors& given) {
    return Tensors{activate(given[0], Activation::swiglu).mul(given[1]).to(given[0].scalar_type())};
  };
  const Tensors factors{projected, input.weights.flatten().index_select(0, order.choices).unsqueeze(1)};
  const at::Tensor outputs = grouped_linear(recomputed(factors, weighted)[0], input.down, order,
                                            [factors, weighted] { return weighted(factors)[0]; });
  return moved(outputs, order, &ExpertOrder::collect, &ExpertOrder::spread);
}

at::Tensor mix_every_expert(const ExpertInput& input) {
  const at::ScalarType type = input.input.scalar_type();
  const auto product = [&](const at::Tensor& left, const LinearWeights& stack, bool /*is_own_input*/) {
    return left.bmm(stack_of(stack, input.count, type).mT());
  };
  const at::Tensor own = at::arange(input.first, input.first + input.count, input.experts.options()).view({-1, 1, 1});
  const at::Tensor weights = input.experts.eq(own).mul(input.weights).sum(2, /*keepdim=*/true);
  const at::Tensor projected = with_low_rank(input.input.expand({input.count, -1, -1}), input.gate_up, product);
  const at::Tensor inner = activate(projected.flatten(0, 1), Activation::swiglu).unflatten(0, {input.count, -1});
  return with_low_rank(inner.mul(weights).to(type), input.down, product).sum(0);
}

}  // namespace troupe::reference
