#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/reference/reference_ops.h"

namespace troupe::reference {
namespace {

/// Elements that one fused call updates, unless a tensor has more. The call needs a copy of their gradient.
constexpr Index fused_size = Index{1} << 24;

bool is_offloaded(const AdamState& state) {
  return state.first.device() != state.parameter.device();
}

/// How many of the first states are updated together.
std::size_t fused_count(std::span<const AdamState> states) {
  if (is_offloaded(states[0])) return 1;
  std::size_t count = 1;
  for (Index size = states[0].parameter.numel(); count < states.size() && !is_offloaded(states[count]); ++count) {
    size += states[count].parameter.numel();
    if (size > fused_size) break;
  }
  return count;
}

void fused_update(std::span<const AdamState> states, const OptimizerSettings& settings, std::int64_t step,
                  double gradient_scale) {
  const c10::AutoGradMode off(false);
  const at::TensorOptions options = states[0].parameter.options();
  Tensors old_weights;
  Tensors gradients;
  Tensors firsts;
  Tensors seconds;
  for (const AdamState& state : states) {
    if (state.parameter.numel() == 0) continue;
    old_weights.push_back(state.parameter);
    gradients.push_back(gradient_of(state.parameter));
    firsts.push_back(state.first.to(options, /*non_blocking=*/true));
    seconds.push_back(state.second.to(options, /*non_blocking=*/true));
  }
  if (gradients.empty()) return;

  const Tensors scaled = at::_foreach_mul(gradients, gradient_scale);
  const Tensors& weights = gradients;
  at::_foreach_copy_(weights, old_weights);
  const Tensors steps(weights.size(), at::full({}, step, options));
  at::_fused_adamw_(weights, scaled, firsts, seconds, /*max_exp_avg_sqs=*/{}, steps, settings.lr, settings.beta1,
                    settings.beta2, settings.weight_decay, settings.eps, /*amsgrad=*/false, /*maximize=*/false);
  if (is_offloaded(states[0])) {
    states[0].first.copy_(firsts[0]);
    states[0].second.copy_(seconds[0]);
  }
}

}  // namespace

double sum_of_squares(const std::vector<at::Tensor>& tensors) {
  return tensors.empty() ? 0.0 : at::stack(at::_foreach_norm(tensors, 2, at::kDouble)).square().sum().item<double>();
}

std::size_t adamw_update(std::span<const AdamState> states, const OptimizerSettings& settings, std::int64_t step,
                         double gradient_scale) {
  const std::size_t count = fused_count(states);
  fused_update(states.first(count), settings, step, gradient_scale);
  return count;
}

}  // namespace troupe::reference
