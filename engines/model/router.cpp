#include "engines/model/router.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "engines/ops/common/autograd.h"

namespace troupe {
namespace {

/// The block's rows of a tensor that has one for each row of the batch.
at::Tensor at_input_rows(const at::Tensor& all, const BlockPass& pass) {
  return pass.input_rows.defined() ? all.index_select(0, pass.input_rows) : all;
}

/// The output rows of a tensor that has the block's rows.
at::Tensor at_output_rows(const at::Tensor& own, const BlockPass& pass) {
  const at::Tensor& outputs = pass.batch.output_rows;
  return outputs.defined() && !pass.input_rows.defined() ? own.index_select(0, outputs) : own;
}

/// Writes the layer's statistics, and returns the weights with the balancing loss attached. That loss is taken within
/// each response, so that it does not depend on the micro-batch: the number of experts, times the sum over them of the
/// share of the response's choices that went to the expert, times the probability that its tokens gave it.
at::Tensor with_balance(const Routed& routed, const at::Tensor& logits, const at::Tensor& own_choice,
                        const at::Tensor& is_given, const RouterSettings& settings, const BlockPass& pass) {
  const RouterTables& tables = pass.batch.router;
  const auto experts = static_cast<double>(logits.size(1));
  const at::Tensor probabilities = at_output_rows(logits, pass).softmax(1);
  const at::Tensor taken = at::zeros_like(probabilities).scatter_(1, at_output_rows(routed.experts, pass), 1);
  const at::Tensor weights = tables.token_weights.unsqueeze(1);
  const at::Tensor counts = at::zeros({tables.response_count, logits.size(1)}, taken.options())
                                .index_add_(0, tables.responses, taken.mul(weights.abs()));
  const at::Tensor shares = counts.div(counts.sum(1, /*keepdim=*/true).clamp_min(1e-30));
  const at::Tensor slopes = shares.index_select(0, tables.responses).mul(weights.abs()).mul(experts);

  const at::Tensor unmasked = weights.ne(0);
  const at::Tensor replayed = is_given.defined() ? at_output_rows(is_given, pass).mul(unmasked) : unmasked.mul(false);
  const at::Tensor differs = taken.gather(1, at_output_rows(own_choice, pass)).eq(0).any(1, /*keepdim=*/true);
  tables.statistics[settings.layer].copy_(
      at::stack({probabilities.detach().mul(slopes).sum(),
                 taken.mul(unmasked).sum(0).max().mul(experts / static_cast<double>(settings.experts_per_token)),
                 replayed.sum(at::kFloat), differs.mul(replayed).sum(at::kFloat)}));
  if (tables.balance_coef == 0) return routed.weights;
  // Every tensor-parallel rank has the router, and the ranks sum its gradient.
  const at::Tensor gradient = slopes.mul(tables.balance_coef / static_cast<double>(pass.tp.place().size));
  return with_side_gradients(routed.weights, {probabilities}, [gradient] { return Tensors{gradient}; });
}

}  // namespace

Routed route(const at::Tensor& logits, const RouterSettings& settings, const BlockPass& pass) {
  const RouterTables& tables = pass.batch.router;
  const at::Tensor own_choice = std::get<1>(logits.detach().topk(settings.experts_per_token, 1));
  Routed routed{.experts = own_choice};
  at::Tensor is_given;
  if (tables.given.defined()) {
    const at::Tensor given = at_input_rows(tables.given.select(1, settings.layer), pass);
    is_given = given.ge(0).all(1, /*keepdim=*/true);
    routed.experts = at::where(is_given, given.to(at::kLong), own_choice);
  }
  if (tables.chosen.defined()) {
    const at::Tensor chosen = tables.chosen.select(1, settings.layer);
    pass.input_rows.defined() ? chosen.index_copy_(0, pass.input_rows, routed.experts.to(at::kInt))
                              : chosen.copy_(routed.experts);
  }
  routed.weights =
      settings.renormalises ? logits.gather(1, routed.experts).softmax(1) : logits.softmax(1).gather(1, routed.experts);
  if (tables.statistics.defined()) routed.weights = with_balance(routed, logits, own_choice, is_given, settings, pass);
  return routed;
}

}  // namespace troupe
