#include "tests/engines/devices/engine_cases.h"
#include "tests/engines/devices/tested_devices.h"

namespace troupe {
namespace {

using testing::OnCpu;
using testing::OnCuda;
using testing::OnHost;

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

TEMPLATE_TEST_CASE("A trainer's gradient and step match the CPU's", "", OnCpu, OnHost, OnCuda) {
  const Placement placement = testing::placement_or_skip<TestType>(GENERATE(ComputeType::fp32, ComputeType::bf16));
  const std::string family = GENERATE("qwen3", "mistral", "gpt2", "gemma3_text", "qwen3_5_text");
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
  const testing::UseForm<TestType> form;
  settings.placement = placement;
  settings.offload = offload;
  settings.recompute_activations = offload == Offload::all;
  const auto actual = train(settings);
  // A tiny delta net's norm magnifies rounding, in transformers too: tests/peers compares the two.
  const double rounding = family == "qwen3_5_text" ? 0.2 : 5e-2;
  const double tolerance = placement.dtype == ComputeType::bf16 ? rounding : 1e-4;
  CHECK(distance(*actual.first, *expected.first) < tolerance);
  CHECK(distance(*actual.second, *expected.second) < tolerance / 10);
}

TEMPLATE_TEST_CASE("A generator's log-probabilities match those of the CPU's trainer", "", OnCpu, OnHost, OnCuda) {
  const Placement placement = testing::placement_or_skip<TestType>(GENERATE(ComputeType::fp32, ComputeType::bf16));
  const std::string family = GENERATE("qwen3", "mistral", "gpt2", "gemma3_text");
  const SamplingSettings sampling = GENERATE(SamplingSettings{}, SamplingSettings{.temperature = 1.5, .top_p = 0.8});
  CAPTURE(placement.dtype, family, sampling.top_p);
  const ModelSource model = testing::fusable_model(family);
  const std::vector<Token> prompt = testing::random_tokens(530, 1);
  std::vector<SampledGroup> groups;
  {
    const testing::UseForm<TestType> form;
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

TEMPLATE_TEST_CASE("Decoding is right after a long prompt, in small and large batches", "", OnHost, OnCuda) {
  constexpr bool on_gpu = std::is_same_v<TestType, OnCuda>;
  const Placement placement = testing::placement_or_skip<TestType>(ComputeType::bf16);
  const int batch = GENERATE(1, 8, on_gpu ? 256 : 66);
  const ModelSource model =
      testing::small_model("qwen2", R"("head_dim": 128, "max_position_embeddings": 4096, "initializer_range": 0.1)");
  SampleRequest request{.prompt = testing::random_tokens(on_gpu ? 2048 : 40, 1), .sampling = {.ignore_eos = true}};
  for (std::uint64_t seed = 0; std::cmp_less(seed, batch); ++seed)
    request.draws.push_back({.seed = seed, .max_new_tokens = 3});
  std::vector<SampledGroup> groups;
  {
    const testing::UseForm<TestType> form;
    const auto generator =
        inference_engines().make("paged", {.model = model,
                                           .text = std::make_shared<TextCodec>(model.name, model.files),
                                           .placement = placement,
                                           .kv_cache_bytes = 1 << 26,
                                           .max_batch = batch});
    generator->install({.tensors = load_policy(model, placement, 0)});
    generator->submit(request, {});
    while (groups.empty()) groups = generator->step().finished;
  }
  TrainingGroup scored{.prompt = request.prompt};
  for (const Response& response : groups.front().responses) scored.responses.push_back({.tokens = response.tokens});
  const auto expected = testing::engine_of({.model = model, .seed = 0})->forward({.groups = {scored}}).outputs;
  for (int index = 0; index < batch; ++index)
    testing::check_close(groups.front().responses.at(index).logprobs, expected.at(index), 0.1);
}

TEMPLATE_TEST_CASE("Decoding follows groups that come and go, and each version of the weights", "", OnHost, OnCuda) {
  // In bf16, a mixture that is computed again under new weights may route otherwise than the trainer does.
  const auto [family, dtype] = GENERATE(table<std::string, ComputeType>(
      {{"qwen2", ComputeType::fp32}, {"qwen2", ComputeType::bf16}, {"qwen3_5_moe_text", ComputeType::fp32}}));
  const Placement placement = testing::placement_or_skip<TestType>(dtype);
  const ModelSource model = testing::fusable_model(family);
  std::vector<SampledGroup> groups;
  const auto prompt_of = [](std::uint64_t id) { return testing::random_tokens(5 + 13 * id, id); };
  {
    const testing::UseForm<TestType> form;
    const auto generator =
        inference_engines().make("paged", {.model = model,
                                           .text = std::make_shared<TextCodec>(model.name, model.files),
                                           .placement = placement,
                                           .kv_cache_bytes = 1 << 22,
                                           .kv_on_update = KvOnUpdate::recompute,
                                           .prefill_tokens = 24});
    for (std::uint64_t step = 0; step == 0 || generator->has_work(); ++step) {
      if (step % 12 == 0)
        generator->install(
            {.version = static_cast<Version>(step / 12), .tensors = load_policy(model, placement, step / 12)});
      if (step % 5 == 0 && step < 15) {
        SampleRequest request{.id = step / 5, .prompt = prompt_of(step / 5), .sampling = {.ignore_eos = true}};
        for (std::int32_t index = 0; index < 6; ++index)
          request.draws.push_back({.seed = step + index, .max_new_tokens = 4 + 3 * index});
        generator->submit(request, {});
      }
      std::ranges::move(generator->step().finished, std::back_inserter(groups));
    }
    if (form.host) CHECK(form.host->replays > form.host->captures);
  }
  REQUIRE(groups.size() == 3);
  for (Version version = 0; version < 3; ++version) {
    const auto trainer = testing::engine_of({.model = model, .seed = static_cast<std::uint64_t>(version)});
    int compared = 0;
    for (const SampledGroup& group : groups) {
      for (const Response& response : group.responses) {
        const TrainingGroup scored{.prompt = prompt_of(group.id), .responses = {{.tokens = response.tokens}}};
        const std::vector<float> expected = trainer->forward({.groups = {scored}}).outputs.at(0);
        for (std::size_t at = 0; at < expected.size(); ++at) {
          if (response.versions[at] != version) continue;
          ++compared;
          REQUIRE(std::abs(response.logprobs[at] - expected[at]) < (placement.dtype == ComputeType::bf16 ? 0.1 : 1e-4));
        }
      }
    }
    CHECK(compared > 0);
  }
}

TEMPLATE_TEST_CASE("A graph records the routing that its passes took", "", OnHost, OnCuda) {
  const Placement placement = testing::placement_or_skip<TestType>(GENERATE(ComputeType::fp32, ComputeType::bf16));
  const ModelSource model = testing::fusable_model("qwen3_5_moe_text");
  const std::vector<Token> prompt = testing::random_tokens(30, 1);
  std::vector<SampledGroup> groups;
  {
    const testing::UseForm<TestType> form;
    const auto generator = testing::busy_generator(model, placement, prompt, {});
    while (groups.empty()) groups = generator->step().finished;
    if (form.host) CHECK(form.host->replays > 19);
  }
  const auto trainer = testing::engine_of({.model = model});
  for (const Response& response : groups.front().responses) {
    REQUIRE(response.routing.tokens() == 30 + 19);
    const TrainingGroup group{.prompt = prompt,
                              .responses = {{.tokens = response.tokens, .routing = response.routing.slice(30, 19)}},
                              .routing = response.routing.slice(0, 30)};
    testing::check_close(response.logprobs, trainer->forward({.groups = {group}}).outputs.at(0),
                         placement.dtype == ComputeType::bf16 ? 0.1 : 1e-4);
  }
}

TEMPLATE_TEST_CASE("Weights are cast anew after each step, with an adapter too", "", OnCpu, OnHost, OnCuda) {
  TrainingEngineSettings settings{.model = testing::fusable_model("qwen3"),
                                  .placement = testing::placement_or_skip<TestType>(ComputeType::bf16)};
  settings.lora.rank = GENERATE(0, 2);
  const testing::UseForm<TestType> form;
  const auto trained = testing::engine_of(settings);
  const TrainingBatch batch = testing::batch_of(Aggregation::token_mean, {3});
  const auto before = trained->forward(batch).outputs;
  trained->accumulate(batch, *testing::loss_for());
  trained->step({.optimizer = {.lr = 0.05}});
  const auto fresh = testing::engine_of(settings);
  fresh->restore(trained->state());
  CHECK(trained->forward(batch).outputs == fresh->forward(batch).outputs);
  CHECK(trained->forward(batch).outputs != before);
}

}  // namespace
}  // namespace troupe
