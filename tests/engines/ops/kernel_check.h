#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randn.h>
#include <catch2/catch_test_macros.hpp>

#include <functional>

#include "engines/ops/attention.h"
#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/cpu/thread_pool.h"
#include "tests/helpers/use_kernels.h"

namespace troupe::testing {

inline at::Tensor random_tensor(at::IntArrayRef shape, std::uint64_t seed) {
  return at::randn(shape, at::detail::createCPUGenerator(seed));
}

inline void check_near(const at::Tensor& actual, const at::Tensor& expected) {
  REQUIRE(actual.sizes() == expected.sizes());
  const auto scale = expected.abs().max().item<double>();
  CHECK(actual.sub(expected).abs().max().item<double>() <= 2e-5 * scale + 1e-6);
}

inline at::Tensor packed_attention(const AttentionInput& input, const std::vector<Segment>& segments) {
  return PackedAttention(segments, input.qkv.options())(input);
}

using Operation = std::function<Tensors(const Tensors&)>;

/// The outputs, then the gradient of a random projection of them by each input.
inline Tensors outputs_and_gradients(const Tensors& inputs, const Operation& operation) {
  Tensors leaves;
  for (const at::Tensor& input : inputs) leaves.push_back(input.clone().requires_grad_());
  Tensors results = operation(leaves);
  Tensors directions;
  for (const at::Tensor& output : results) directions.push_back(random_tensor(output.sizes(), 99 + directions.size()));
  run_backward(results, directions);
  for (const at::Tensor& leaf : leaves) results.push_back(leaf.grad());
  return results;
}

/// Every instruction set that this processor has must agree with the reference form, and with itself on one thread.
inline void check_against_reference(const std::function<Tensors()>& compute) {
  const UseKernels plain("plain");
  const Tensors expected = compute();
  for (const std::string& name : supported_kernels()) {
    if (name == "plain") continue;
    const UseKernels kernel(name);
    const Tensors actual = compute();
    limit_cores(1);
    const Tensors alone = compute();
    limit_cores(0);
    for (std::size_t index = 0; index < expected.size(); ++index) {
      CAPTURE(name, index);
      check_near(actual[index], expected[index]);
      CHECK(actual[index].equal(alone[index]));
    }
  }
}

inline void check_against_reference(const Tensors& inputs, const Operation& operation) {
  check_against_reference([&] { return outputs_and_gradients(inputs, operation); });
}

}  // namespace troupe::testing
