#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/engines/training/split_model.h"
#include "tests/helpers/use_kernels.h"

namespace troupe::testing {
namespace {

/// Two different experts for each token and layer, that no router chose.
Routing arbitrary_routing(std::size_t tokens, std::uint64_t seed) {
  Routing routing{.width = 4};
  for (std::uint64_t choice = 0; choice < 2 * tokens; ++choice) {
    const std::uint64_t first = random_bits({seed, choice}) % 8;
    routing.experts.push_back(static_cast<std::uint16_t>(first));
    routing.experts.push_back(static_cast<std::uint16_t>((first + 3) % 8));
  }
  return routing;
}

TrainingBatch replayed_batch() {
  TrainingBatch batch = batch_of();
  std::uint64_t seed = 0;
  for (TrainingGroup& group : batch.groups) {
    group.routing = arbitrary_routing(group.prompt.size(), ++seed);
    for (TrainingResponse& response : group.responses) {
      response.routing = arbitrary_routing(response.tokens.size() - 1, ++seed);
    }
  }
  return batch;
}

TEST_CASE("A sample's outputs do not change with its neighbours in a pack") {
  const std::string kernels = GENERATE(from_range(supported_kernels()));
  const UseKernels use(kernels);
  const auto engine = engine_of({.model = small_model(GENERATE("qwen3_5_text", "qwen3_5_moe_text", "qwen3_moe"))});
  const TrainingBatch batch = batch_of(Aggregation::token_mean, {1, 70, 6});
  const std::vector<std::vector<float>> packed = engine->forward(batch).outputs;
  auto expected = packed.begin();
  for (const TrainingGroup& group : batch.groups) {
    for (const TrainingResponse& response : group.responses) {
      const std::vector<float> alone = engine->forward({{{group.prompt, {response}}}, batch.temperature}).outputs.at(0);
      check_close(alone, *expected++, kernels == "plain" ? 1e-4 : 0);
    }
  }
}

TEST_CASE("Replay and the balancing loss give one gradient however the batch is split") {
  const UseKernels use(GENERATE(supported_kernels().front(), std::string("plain")));
  TrainingEngineSettings settings{.model = splittable_model("qwen3_5_moe_text"), .balance_coef = 0.5};
  const TrainingBatch batch = replayed_batch();
  const auto whole = engine_of(settings);
  const Totals totals = whole->accumulate(batch, *loss_for());
  CHECK(totals.at(total::replayed) == totals.at(total::tokens));
  CHECK(totals.at(total::rerouted) > 0.8 * totals.at(total::replayed));
  CHECK(whole->forward(batch).outputs != whole->forward(batch_of()).outputs);

  const Layout layout = GENERATE(Layout{"replicated", 1, 1}, Layout{"sharded", 4, 2});
  settings.micro_batch_tokens = 25;
  settings.recompute_activations = layout.workers == 1;
  const SplitModel split(settings, layout);
  split.accumulate(split_batch(batch, split.dp_size()), *loss_for());
  check_gradients_match(*split.gradients(), *whole->gradients());
}

TEST_CASE("With its routing replayed, a mixture's gradient in bf16 is near fp32's") {
  TrainingEngineSettings settings{.model = splittable_model("qwen3_moe"), .lora = {.rank = GENERATE(0, 4)}};
  const auto loss = losses().make("cross_entropy", {});
  const auto exact = gradient_of(settings, replayed_batch(), *loss);
  settings.placement.dtype = ComputeType::bf16;
  const SplitModel split(settings, {"sharded", 4, 2});
  split.accumulate(split_batch(replayed_batch(), 2), *loss);
  const auto rounded = split.gradients();
  CHECK(!same_tensors(*rounded, *exact));
  check_gradients_match(*rounded, *exact, /*tolerance=*/0.2);
}

TEST_CASE("The balancing loss alone evens the load") {
  const auto engine = engine_of({.model = small_model("qwen3_moe"), .balance_coef = 1});
  TrainingBatch batch = batch_of(Aggregation::token_mean, {60});
  for (TrainingGroup& group : batch.groups) std::ranges::fill(group.responses[0].columns[column::advantages], 0);
  const Totals before = engine->accumulate(batch, *loss_for());
  CHECK(std::abs(before.at(total::loss) / before.at(total::balance) - 1) < 1e-6);
  Totals after;
  for (int step = 0; step < 20; ++step) {
    engine->step({.optimizer = {.lr = 3e-3}});
    after = engine->accumulate(batch, *loss_for());
  }
  const double even = before.at(total::balance_weight);
  CHECK(after.at(total::balance) - even < 0.5 * (before.at(total::balance) - even));
  CHECK(after.at(total::max_load) < before.at(total::max_load));
}

TEST_CASE("Routing and a balancing loss that do not suit the model are refused") {
  using Catch::Matchers::ContainsSubstring;
  TrainingBatch batch = replayed_batch();
  CHECK_THROWS_WITH(engine_of()->forward(batch), ContainsSubstring("does not line up"));
  batch.groups[0].routing.experts[0] = 8;
  CHECK_THROWS_WITH(engine_of({.model = small_model("qwen3_moe")})->forward(batch), ContainsSubstring("an expert"));
  CHECK_THROWS_WITH(engine_of({.model = small_model(), .balance_coef = 0.1}), ContainsSubstring("has no experts"));
}

}  // namespace
}  // namespace troupe::testing
