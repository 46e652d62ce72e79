#include "engines/ops/adamw.h"

#include <catch2/generators/catch_generators_range.hpp>
#include <torch/optim/adamw.h>

#include "tests/engines/ops/kernel_check.h"

namespace troupe {
namespace {

using testing::random_tensor;

AdamState state_of(const at::Tensor& values) {
  return {.parameter = values.clone(), .first = values.mul(0), .second = values.square().mul(0)};
}

TEST_CASE("AdamW matches LibTorch's over three steps") {
  const testing::UseKernels use(GENERATE(from_range(supported_kernels())));
  const at::Tensor start = random_tensor({70001}, 1);
  const AdamState state = state_of(start);
  const at::Tensor reference = start.clone();
  torch::optim::AdamW optimizer({reference},
                                torch::optim::AdamWOptions(0.1).betas({0.8, 0.95}).eps(1e-3).weight_decay(0.3));
  for (int step = 1; step <= 3; ++step) {
    const at::Tensor gradient = random_tensor({70001}, 10 + step);
    state.parameter.mutable_grad() = gradient.clone();
    reference.mutable_grad() = gradient.mul(0.25);
    const double norm = std::sqrt(sum_of_squared_gradients({&state, 1}));
    CHECK(std::abs(norm / gradient.to(at::kDouble).norm().item<double>() - 1) < 1e-6);
    adamw_update({&state, 1}, {.lr = 0.1, .beta1 = 0.8, .beta2 = 0.95, .eps = 1e-3, .weight_decay = 0.3}, step, 0.25);
    optimizer.step();
    testing::check_near(state.parameter.sub(start), reference.sub(start));
    CHECK(sum_of_squared_gradients({&state, 1}) == 0);
  }
}

TEST_CASE("A thousand updates at 1e-6 add up on weights that were stored as bf16") {
  const testing::UseKernels use(GENERATE(from_range(supported_kernels())));
  const at::Tensor start = random_tensor({100}, 1).mul(0.05).to(at::kBFloat16).to(at::kFloat);
  const AdamState state = state_of(start);
  for (int step = 1; step <= 1000; ++step) {
    state.parameter.mutable_grad() = start.sign();
    adamw_update({&state, 1}, {}, step, 1);
  }
  CHECK(start.sub(state.parameter).mul(start.sign()).sub(1e-3).abs().max().item<double>() < 1e-5);
}

}  // namespace
}  // namespace troupe
