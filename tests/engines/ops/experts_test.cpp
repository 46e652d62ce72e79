#include "engines/ops/experts.h"

#include <catch2/generators/catch_generators.hpp>

#include "engines/ops/rowwise.h"
#include "tests/engines/ops/kernel_check.h"

namespace troupe::testing {
namespace {

constexpr Index all_experts = 6;

struct ExpertCase {
  Index rows = 0;
  Index hidden = 0;
  Index width = 0;
  Index rank = 0;
  Index first = 0;
  Index count = all_experts;

  /// The matrices are packed if the CPU kernels are on. No row chooses the last expert.
  [[nodiscard]] ExpertInput input() const {
    std::uint64_t seed = 10;
    const auto matrix = [&](Index outputs, Index inputs) {
      LinearWeights layer = cpu::packed({.weight = random_tensor({count * outputs, inputs}, ++seed).mul(0.3)});
      layer.weight.requires_grad_();
      return layer;
    };
    const auto stack = [&](Index outputs, Index inputs) {
      LinearWeights layer = matrix(outputs, inputs);
      if (rank > 0)
        layer.low_rank = std::make_shared<LowRank>(LowRank{matrix(rank, inputs), {{matrix(outputs, rank)}}, 0.7});
      return layer;
    };
    return {.input = random_tensor({rows, hidden}, 1).requires_grad_(),
            .experts = std::get<1>(random_tensor({rows, all_experts - 1}, 2).topk(2)),
            .weights = random_tensor({rows, 2}, 3).requires_grad_(),
            .gate_up = stack(2 * width, hidden),
            .down = stack(hidden, width),
            .first = first,
            .count = count,
            .has_all = count == all_experts};
  }
};

ExpertCase each_expert_case() {
  return GENERATE(ExpertCase{300, 32, 24}, ExpertCase{1, 32, 8, 16}, ExpertCase{40, 21, 7, 3},
                  ExpertCase{40, 21, 7, 0, 3, 3}, ExpertCase{9, 16, 16, 8, 2, 2});
}

at::Tensor unpacked_gradient(const LinearWeights& layer) {
  const at::Tensor& gradient = layer.weight.grad();
  return layer.packed_by == nullptr ? gradient : gradient.transpose(1, 2).flatten(0, 1).narrow(0, 0, layer.rows());
}

TEST_CASE("Experts match their reference, with LoRA, with only some of them, and at sizes that split panels") {
  const ExpertCase sizes = each_expert_case();
  CAPTURE(sizes.rows, sizes.rank, sizes.count);
  check_against_reference([&] {
    const ExpertInput input = sizes.input();
    Tensors results{mix_experts(input)};
    run_backward(results, {random_tensor(results[0].sizes(), 4)});
    results.insert(results.end(), {input.input.grad(), input.weights.grad()});
    for (const LinearWeights& layer : {input.gate_up, input.down}) {
      results.push_back(unpacked_gradient(layer));
      if (!layer.low_rank) continue;
      results.push_back(unpacked_gradient(layer.low_rank->down));
      results.push_back(unpacked_gradient(layer.low_rank->parts[0].up));
    }
    return results;
  });
}

TEST_CASE("Giving every row to every expert gives what grouped products do") {
  const UseKernels plain("plain");
  const ExpertInput input = each_expert_case().input();
  const c10::AutoGradMode off(false);
  check_near(reference::mix_every_expert(input), reference::mix_experts(input));
}

TEST_CASE("Gates match their reference, from some columns of a matrix or from one") {
  const GateKind kind = GENERATE(GateKind::sigmoid, GateKind::silu);
  const Index columns = GENERATE(1, 37);
  check_against_reference({random_tensor({5, 37}, 1), random_tensor({5, 50}, 2).mul(4)}, [&](const Tensors& inputs) {
    return Tensors{gated(inputs[0], inputs[1].narrow(1, 3, columns), kind)};
  });
}

}  // namespace
}  // namespace troupe::testing
