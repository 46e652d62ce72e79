#include <cmath>
#include <numeric>

#include "engines/ops/common/autograd.h"
#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cpu/rows.h"

namespace troupe::cpu {
namespace {

constexpr Index piece_size = 32768;

}  // namespace

double sum_of_squares(const CpuKernels& kernels, const at::Tensor& tensor) {
  std::vector<double> pieces(ceil_div(tensor.numel(), piece_size));
  const float* const values = floats(tensor);
  parallel_ranges(tensor.numel(), piece_size, [&](Index begin, Index end) {
    pieces[begin / piece_size] = kernels.dot(values + begin, values + begin, end - begin);
  });
  return std::accumulate(pieces.begin(), pieces.end(), 0.0);
}

void adamw_update(const CpuKernels& kernels, const AdamState& state, const OptimizerSettings& settings,
                  std::int64_t step, double gradient_scale) {
  const auto unbias = [&](double beta) { return 1 / (1 - std::pow(beta, static_cast<double>(step))); };
  const AdamStep constants{.gradient_scale = static_cast<float>(gradient_scale),
                           .one_minus_beta1 = static_cast<float>(1 - settings.beta1),
                           .beta2 = static_cast<float>(settings.beta2),
                           .one_minus_beta2 = static_cast<float>(1 - settings.beta2),
                           .decay = static_cast<float>(settings.lr * settings.weight_decay),
                           .step_size = static_cast<float>(settings.lr * unbias(settings.beta1)),
                           .second_correction = static_cast<float>(std::sqrt(unbias(settings.beta2))),
                           .eps = static_cast<float>(settings.eps)};
  const at::Tensor& gradient = gradient_of(state.parameter);
  parallel_ranges(gradient.numel(), piece_size, [&](Index begin, Index end) {
    kernels.adamw(constants, end - begin, floats(state.parameter) + begin, floats(gradient) + begin,
                  floats(state.first) + begin, floats(state.second) + begin);
  });
}

}  // namespace troupe::cpu
