#include <catch2/generators/catch_generators.hpp>

#include <numeric>

#include "tests/engines/training/split_model.h"
#include "tests/helpers/use_kernels.h"

namespace troupe::testing {
namespace {

constexpr Placement bf16{.dtype = ComputeType::bf16};

std::vector<float> flattened(const NamedTensors& tensors) {
  std::vector<float> all;
  for (const std::string& name : tensors.names()) {
    const std::vector<float> values = tensors.read(name).values;
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

double cosine(const std::vector<float>& a, const std::vector<float>& b) {
  REQUIRE(a.size() == b.size());
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0) / (norm_of(a) * norm_of(b));
}

TEST_CASE("bf16: the gradient is near fp32's in every layout") {
  const UseKernels use(GENERATE(supported_kernels().front(), std::string("plain")));
  const Layout layout = GENERATE(Layout{"replicated", 1, 1}, Layout{"sharded", 4, 2});
  const auto [family, head, rank] = GENERATE(table<std::string, Head, std::int64_t>(
      {{"qwen3", Head::policy, 0}, {"gpt2", Head::value, 0}, {"qwen2", Head::policy, 4}}));
  CAPTURE(family, layout.engine);
  TrainingEngineSettings settings{.model = splittable_model(family), .head = head, .lora = {.rank = rank}};
  const auto loss =
      head == Head::value ? losses().make("value", {.value_clip = 0}) : losses().make("cross_entropy", {});
  const std::vector<float> exact = flattened(*gradient_of(settings, batch_of(), *loss));
  settings.placement = bf16;
  settings.micro_batch_tokens = 30;  // Groups then span micro-batches.
  const SplitModel split(settings, layout);
  split.accumulate(split_batch(batch_of(), split.dp_size()), *loss);
  const std::vector<float> rounded = flattened(*split.gradients());
  CHECK(rounded != exact);
  CHECK(cosine(rounded, exact) > 0.99);
  CHECK(std::abs(norm_of(rounded) / norm_of(exact) - 1) < 0.05);
}

TEST_CASE("bf16: gradients are summed in fp32") {
  const TrainingEngineSettings settings{.model = small_model("qwen2"), .placement = bf16};
  const TrainingBatch batch{.groups = {batch_of().groups.front()}};
  const auto engine = engine_of(settings);
  constexpr int repeats = 300;  // A sum in bf16 stops growing at 256.
  for (int repeat = 0; repeat < repeats; ++repeat) engine->accumulate(batch, *loss_for());
  const double once = norm_of(flattened(*gradient_of(settings, batch, *loss_for())));
  CHECK(std::abs(norm_of(flattened(*engine->gradients())) / (repeats * once) - 1) < 1e-4);
}

TEST_CASE("bf16: 1,000 updates at a rate of 1e-6 move the weights as in fp32, across a restore") {
  const TrainingBatch batch{.groups = {batch_of().groups.front()}};
  const auto loss = losses().make("cross_entropy", {});
  const auto change = [&](Placement placement) {
    const TrainingEngineSettings settings{.model = small_model(), .placement = placement};
    auto engine = engine_of(settings);
    const std::vector<float> start = flattened(*engine->snapshot());
    for (int update = 0; update < 1000; ++update) {
      if (update == 500) engine->restore(engine->state());
      engine->accumulate(batch, *loss);
      engine->step({.optimizer = {.lr = 1e-6}});
    }
    std::vector<float> moved = flattened(*engine->snapshot());
    std::ranges::transform(moved, start, moved.begin(), std::minus());
    return moved;
  };
  const std::vector<float> exact = change({});
  const std::vector<float> rounded = change(bf16);
  CHECK(cosine(rounded, exact) >= 0.95);
  CHECK(std::abs(norm_of(rounded) / norm_of(exact) - 1) < 0.05);
}

}  // namespace
}  // namespace troupe::testing
