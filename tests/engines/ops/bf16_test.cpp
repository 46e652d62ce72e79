#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/linear.h>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "engines/ops/linear.h"
#include "tests/engines/ops/kernel_check.h"

namespace troupe::testing {
namespace {

at::Tensor rounded(const at::Tensor& values) {
  return values.detach().to(at::kBFloat16).to(at::kFloat);
}

TEST_CASE("In bf16, a projection and its gradients are fp32 sums of the rounded operands' products") {
  const UseKernels use(GENERATE(from_range(supported_kernels())));
  if (cpu_kernels() == nullptr) return;
  const Index rows = GENERATE(1, 13, 677);
  const Index in = GENERATE(1, 38, 701, 1302);
  const Index out = GENERATE(1, 25, 1101);
  CAPTURE(selected_kernels(), rows, in, out);
  const LinearWeights dense{.weight = random_tensor({out, in}, 2), .bias = random_tensor({out}, 3)};
  const at::Tensor weight = cast_weights(dense.weight, at::kBFloat16).to(at::kFloat);
  const at::Tensor input = random_tensor({rows, in}, 1);
  const at::Tensor d_out = random_tensor({rows, out}, 4);
  const auto run = [&](const LinearWeights& layer) {
    const at::Tensor leaf = input.clone().requires_grad_();
    const at::Tensor result = linear(leaf, layer);
    run_backward({result}, {d_out});
    return Tensors{result.detach(), leaf.grad()};
  };

  LinearWeights trained = cpu::packed(dense, ComputeType::bf16);
  const LinearWeights frozen = cpu::narrowed(trained);
  REQUIRE(frozen.weight.scalar_type() == at::kBFloat16);
  trained.weight.requires_grad_();
  const Tensors results = run(trained);
  check_near(results[0], at::linear(rounded(input), weight, dense.bias));
  check_near(results[1], rounded(d_out).mm(weight));
  const LinearWeights gradient{.weight = trained.weight.grad(), .packed_by = cpu_kernels(), .packed_rows = out};
  check_near(embed(at::arange(out, at::kLong), gradient), rounded(d_out).t().mm(rounded(input)));

  limit_cores(1);
  const Tensors from_halves = run(frozen);
  limit_cores(0);
  CHECK(from_halves[0].equal(results[0]));
  CHECK(from_halves[1].equal(results[1]));
  for (const Index some : {Index{1}, std::min<Index>(rows, 32)}) {
    CHECK(linear(input.narrow(0, rows - some, some), frozen).equal(results[0].narrow(0, rows - some, some)));
  }
}

TEST_CASE("Rounding to bf16 goes to the nearest even number, and keeps what is not finite") {
  const UseKernels use(GENERATE(from_range(supported_kernels())));
  if (cpu_kernels() == nullptr) return;
  const auto loud_nan = std::bit_cast<float>(0x7fffffffU);  // Adding to its bits would carry into the sign.
  std::array values{0x1.01p0F, 0x1.03p0F, -0x1.0102p0F, INFINITY, 0x1.fffffep127F, loud_nan, 7.0F};
  cpu_kernels()->round(values.data(), std::ssize(values));
  CHECK(std::isnan(std::exchange(values[5], 0.0F)));
  CHECK(values == std::array{1.0F, 0x1.04p0F, -0x1.02p0F, INFINITY, INFINITY, 0.0F, 7.0F});
}

TEST_CASE("Weights in bf16 stay as they were saved, and on average follow updates far below their precision") {
  const at::Tensor saved = rounded(random_tensor({100'000}, 1).mul(0.2));
  CHECK(cast_weights(saved, at::kBFloat16).to(at::kFloat).equal(saved));
  const at::Tensor update = random_tensor({100'000}, 2).sign().mul(5e-5);
  const auto seen = [&](const at::Tensor& weights) {
    return weights.to(at::kFloat).sub(saved).dot(update).div(update.dot(update)).item<double>();
  };
  CHECK(std::abs(seen(cast_weights(saved.add(update), at::kBFloat16)) - 1) < 0.1);
  CHECK(seen(rounded(saved.add(update))) < 0.2);

  for (const std::string& name : supported_kernels()) {
    const UseKernels use(name);
    const at::Tensor special = at::full({3}, std::bit_cast<float>(0x7fffffffU));
    if (cpu_kernels() != nullptr) cpu_kernels()->round_weights(floats(special), 3, floats(special));
    CHECK(cast_weights(special, at::kBFloat16).isnan().all().item<bool>());
  }
}

TEST_CASE("Weights that were saved in fp32 go to the nearest bf16, and those that were saved in fp16 do not") {
  const at::Tensor weights = random_tensor({300, 100}, 1);
  CHECK(cast_weights(weights, at::kBFloat16).equal(weights.to(at::kBFloat16)));
  CHECK(cast_part(weights[0].slice(0, 0, 30), weights, at::kBFloat16)
            .equal(weights[0].slice(0, 0, 30).to(at::kBFloat16)));
  const at::Tensor halves = weights.to(at::kHalf).to(at::kFloat);
  CHECK_FALSE(cast_weights(halves, at::kBFloat16).equal(halves.to(at::kBFloat16)));
}

TEST_CASE("In bf16, attention has rounded keys and values, and its cache takes half the memory") {
  const UseKernels use(GENERATE(from_range(supported_kernels())));
  if (cpu_kernels() == nullptr) return;
  const HeadShape shape{.heads = 6, .kv_heads = 2, .head_dim = GENERATE(10, 64, 72)};
  const Index rows = 77;
  const AttentionInput input{.shape = shape, .qkv = random_tensor({rows, shape.qkv_width()}, 1)};
  AttentionInput exact = input;
  exact.qkv = rounded(input.qkv);
  exact.qkv.narrow(1, 0, shape.query_width()).copy_(input.qkv.narrow(1, 0, shape.query_width()));
  const at::Tensor expected = packed_attention(exact, {{.rows = rows}});
  CHECK(PackedAttention({{.rows = rows}}, input.qkv.options(), ComputeType::bf16)(input).equal(expected));

  const std::vector<Page> pages{4, 0, 3, 1, 2};
  const std::vector<CachedSegment> segments{{.rows = rows, .own = {.pages = pages, .tokens = rows}}};
  cpu::PagedCache narrow(*cpu_kernels(ComputeType::bf16), {{.shape = shape}});
  cpu::PagedCache wide(*cpu_kernels(), {{.shape = shape}});
  narrow.prepare(segments);
  wide.prepare(segments);
  CHECK(narrow.attend(0, input).equal(expected));
  CHECK(2 * narrow.bytes_in_use() == wide.bytes_in_use());
}

}  // namespace
}  // namespace troupe::testing
