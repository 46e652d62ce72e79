#include "engines/ops/adamw.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "engines/ops/backward.h"
#include "engines/ops/buffer.h"
#include "engines/ops/thread_pool.h"
#include "engines/ops/twins.h"

namespace troupe {
namespace {

constexpr Index piece_size = 32768;

/// Elements that one fused call updates, unless a tensor has more. It needs a copy of their gradient.
constexpr Index fused_size = Index{1} << 24;

struct Update {
  const OptimizerSettings& settings;
  std::int64_t step;
  double gradient_scale;
};

double sum_of_squares(const CpuKernels& kernels, const at::Tensor& tensor) {
  std::vector<double> pieces(ceil_div(tensor.numel(), piece_size));
  const float* const values = floats(tensor);
  parallel_ranges(tensor.numel(), piece_size, [&](Index begin, Index end) {
    pieces[begin / piece_size] = kernels.dot(values + begin, values + begin, end - begin);
  });
  return std::accumulate(pieces.begin(), pieces.end(), 0.0);
}

/// Leaves the new weights in the gradient, as `fused_update` does.
void kernel_update(const CpuKernels& kernels, const AdamState& state, const Update& update) {
  const OptimizerSettings& settings = update.settings;
  const auto unbias = [&](double beta) { return 1 / (1 - std::pow(beta, static_cast<double>(update.step))); };
  const AdamStep step{.gradient_scale = static_cast<float>(update.gradient_scale),
                      .one_minus_beta1 = static_cast<float>(1 - settings.beta1),
                      .beta2 = static_cast<float>(settings.beta2),
                      .one_minus_beta2 = static_cast<float>(1 - settings.beta2),
                      .decay = static_cast<float>(settings.lr * settings.weight_decay),
                      .step_size = static_cast<float>(settings.lr * unbias(settings.beta1)),
                      .second_correction = static_cast<float>(std::sqrt(unbias(settings.beta2))),
                      .eps = static_cast<float>(settings.eps)};
  const at::Tensor& gradient = gradient_of(state.parameter);
  parallel_ranges(gradient.numel(), piece_size, [&](Index begin, Index end) {
    kernels.adamw(step, end - begin, floats(state.parameter) + begin, floats(gradient) + begin,
                  floats(state.first) + begin, floats(state.second) + begin);
  });
}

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

void fused_update(std::span<const AdamState> states, const Update& update) {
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

  const Tensors scaled = at::_foreach_mul(gradients, update.gradient_scale);
  const Tensors& weights = gradients;
  at::_foreach_copy_(weights, old_weights);
  const Tensors steps(weights.size(), at::full({}, update.step, options));
  const OptimizerSettings& settings = update.settings;
  at::_fused_adamw_(weights, scaled, firsts, seconds, /*max_exp_avg_sqs=*/{}, steps, settings.lr, settings.beta1,
                    settings.beta2, settings.weight_decay, settings.eps, /*amsgrad=*/false, /*maximize=*/false);
  if (is_offloaded(states[0])) {
    states[0].first.copy_(firsts[0]);
    states[0].second.copy_(seconds[0]);
  }
}

}  // namespace

double sum_of_squared_gradients(std::span<const AdamState> states) {
  double sum = 0;
  Tensors plain;
  for (const AdamState& state : states) {
    const at::Tensor& gradient = gradient_of(state.parameter);
    if (const CpuKernels* const kernels = cpu_kernels_for(gradient)) {
      sum += sum_of_squares(*kernels, gradient);
    } else if (gradient.numel() > 0) {
      plain.push_back(gradient);
    }
  }
  return plain.empty() ? sum : sum + at::stack(at::_foreach_norm(plain, 2, at::kDouble)).square().sum().item<double>();
}

void adamw_update(std::span<const AdamState> states, const OptimizerSettings& settings, std::int64_t step,
                  double gradient_scale) {
  const Update update{.settings = settings, .step = step, .gradient_scale = gradient_scale};
  while (!states.empty()) {
    const CpuKernels* const kernels = cpu_kernels_for(states[0].parameter);
    const std::span<const AdamState> together = states.first(kernels != nullptr ? 1 : fused_count(states));
    if (kernels != nullptr) {
      kernel_update(*kernels, together[0], update);
    } else {
      fused_update(together, update);
    }
    for (const AdamState& state : together) {
      const at::Tensor weights = gradient_of(state.parameter);
      state.parameter.mutable_grad().reset();
      state.parameter.set_data(weights);
    }
    states = states.subspan(together.size());
  }
}

}  // namespace troupe
