#include "engines/kernels/adamw.h"

#include <c10/core/GradMode.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "engines/kernels/backward.h"
#include "engines/kernels/buffer.h"
#include "engines/kernels/cores.h"
#include "engines/kernels/twins.h"

namespace troupe {
namespace {

constexpr Index piece_size = 32768;

double sum_of_squares(const at::Tensor& tensor) {
  const Routines* const routines = routines_for(tensor);
  if (routines == nullptr) return tensor.square().sum(at::kDouble).item<double>();
  std::vector<double> pieces(ceil_div(tensor.numel(), piece_size));
  const float* const values = floats(tensor);
  parallel_ranges(tensor.numel(), piece_size, [&](Index begin, Index end) {
    pieces[begin / piece_size] = routines->dot(values + begin, values + begin, end - begin);
  });
  return std::accumulate(pieces.begin(), pieces.end(), 0.0);
}

void plain_update(const AdamState& state, const at::Tensor& gradient, const AdamStep& step) {
  const c10::AutoGradMode off(false);
  gradient.mul_(step.gradient_scale);
  state.first.lerp_(gradient, step.one_minus_beta1);
  state.second.mul_(step.beta2).addcmul_(gradient, gradient, step.one_minus_beta2);
  const at::Tensor update = state.first.div(state.second.sqrt().mul_(step.second_correction).add_(step.eps));
  gradient.copy_(state.parameter).sub_(update.mul_(step.step_size).add_(state.parameter, step.decay));
}

}  // namespace

double gradient_norm(std::span<const AdamState> states) {
  double sum = 0;
  for (const AdamState& state : states) sum += sum_of_squares(gradient_of(state.parameter));
  return std::sqrt(sum);
}

void adamw_update(std::span<const AdamState> states, const OptimizerSettings& settings, std::int64_t step,
                  double gradient_scale) {
  const auto unbias = [step](double beta) { return 1 / (1 - std::pow(beta, static_cast<double>(step))); };
  const AdamStep update{.gradient_scale = static_cast<float>(gradient_scale),
                        .one_minus_beta1 = static_cast<float>(1 - settings.beta1),
                        .beta2 = static_cast<float>(settings.beta2),
                        .one_minus_beta2 = static_cast<float>(1 - settings.beta2),
                        .decay = static_cast<float>(settings.lr * settings.weight_decay),
                        .step_size = static_cast<float>(settings.lr * unbias(settings.beta1)),
                        .second_correction = static_cast<float>(std::sqrt(unbias(settings.beta2))),
                        .eps = static_cast<float>(settings.eps)};
  for (const AdamState& state : states) {
    const at::Tensor gradient = gradient_of(state.parameter);
    if (const Routines* const routines = routines_for(gradient)) {
      parallel_ranges(gradient.numel(), piece_size, [&](Index begin, Index end) {
        routines->adamw(update, end - begin, floats(state.parameter) + begin, floats(gradient) + begin,
                        floats(state.first) + begin, floats(state.second) + begin);
      });
    } else {
      plain_update(state, gradient, update);
    }
    state.parameter.mutable_grad().reset();
    state.parameter.set_data(gradient);
  }
}

}  // namespace troupe
