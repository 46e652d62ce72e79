#include "tests/engines/devices/engine_cases.h"
#include "tests/engines/devices/tested_devices.h"
#include "tests/helpers/use_kernels.h"

namespace troupe {
namespace {

using testing::OnCpu;
using testing::OnCuda;

/// The L2 error relative to the expected tensors.
double distance(const NamedTensors& actual, const NamedTensors& expected) {
  double error = 0;
  double size = 0;
  for (const std::string& name : expected.names()) {
    const std::vector<float> reference = expected.read(name).values;
    std::vector<float> difference = actual.read(name).values;
    std::ranges::transform(difference, reference, difference.begin(), std::minus());
    error = std::hypot(error, testing::norm_of(difference));
    size = std::hypot(size, testing::norm_of(reference));
  }
  return error / size;
}

TEMPLATE_TEST_CASE("A trainer's gradient and step match the CPU's", "", OnCpu, OnCuda) {
  const Placement placement = testing::placement_or_skip<TestType>(GENERATE(ComputeType::fp32, ComputeType::bf16));
  const std::string family = GENERATE("qwen3", "mistral", "gpt2");
  const Offload offload = GENERATE(Offload::none, Offload::all);
  CAPTURE(placement.dtype, family, offload);
  // Clipping would turn a rounding error into a whole token's gradient.
  const auto loss = losses().make("ppo", {.clip_low = 0.9, .clip_high = 9});
  const auto train = [&](const TrainingEngineSettings& settings) {
    const auto engine = testing::engine_of(settings);
    engine->accumulate(testing::batch_of(), *loss);
    const auto gradients = engine->gradients();
    CHECK(engine->step({.optimizer = {.lr = 1, .eps = 1}}).applied);
    return std::pair(gradients, engine->snapshot());
  };

  TrainingEngineSettings settings{.model = testing::fusable_model(family), .micro_batch_tokens = 40};
  const auto expected = train(settings);
  const testing::UseKernels plain("plain");
  settings.placement = placement;
  settings.offload = offload;
  settings.recompute_activations = offload == Offload::all;
  const auto actual = train(settings);
  const double tolerance = placement.dtype == ComputeType::bf16 ? 5e-2 : 1e-4;
  CHECK(distance(*actual.first, *expected.first) < tolerance);
  CHECK(distance(*actual.second, *expected.second) < tolerance / 10);
}

TEMPLATE_TEST_CASE("A generator's log-probabilities match those of the CPU's trainer", "", OnCpu, OnCuda) {
  const Placement placement = testing::placement_or_skip<TestType>(GENERATE(ComputeType::fp32, ComputeType::bf16));
  const std::string family = GENERATE("qwen3", "mistral", "gpt2");
  const SamplingSettings sampling = GENERATE(SamplingSettings{}, SamplingSettings{.temperature = 1.5, .top_p = 0.8});
  CAPTURE(placement.dtype, family, sampling.top_p);
  const ModelSource model = testing::fusable_model(family);
  const std::vector<Token> prompt = testing::random_tokens(530, 1);
  std::vector<SampledGroup> groups;
  {
    const testing::UseKernels plain("plain");
    const auto generator = testing::busy_generator(model, placement, prompt, sampling);
    while (groups.empty()) groups = generator->step().finished;
  }
  const auto trainer = testing::engine_of({.model = model});
  for (const Response& response : groups.front().responses) {
    const TrainingGroup group{.prompt = prompt, .responses = {{.tokens = response.tokens, .kept = response.kept}}};
    testing::check_close(response.logprobs,
                         trainer->forward({.groups = {group}, .temperature = sampling.temperature}).outputs.at(0),
                         placement.dtype == ComputeType::bf16 ? 0.1 : 1e-4);
  }
}

}  // namespace
}  // namespace troupe
