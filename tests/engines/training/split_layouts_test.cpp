#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engines/model/architecture.h"
#include "engines/model/families/families.h"
#include "engines/support/error.h"
#include "messages/stored_tensors.h"
#include "tests/engines/training/split_model.h"
#include "tests/helpers/use_kernels.h"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr StepRequest layout_step{.optimizer = {.lr = 1e-2}, .denominator = 72};

const std::vector<Layout> layouts{{"sharded", 2, 1},    {"sharded", 4, 1},    {"replicated", 2, 2},
                                  {"replicated", 4, 4}, {"replicated", 4, 2}, {"sharded", 4, 2}};

/// Two steps, since biases and an adapter's up matrices start at zero. In the first batch of each, one data-parallel
/// rank does all the work.
void check_matches_one_process(TrainingEngineSettings settings, const Layout& layout, const Loss& loss,
                               const TrainingBatch& batch = batch_of()) {
  CAPTURE(layout.engine, layout.workers, layout.tensor_parallel);
  const auto alone = engine_of({.model = settings.model, .head = settings.head, .lora = settings.lora});
  settings.micro_batch_tokens = 30;
  const SplitModel split(settings, layout);
  REQUIRE(same_tensors(*split.state().weights, *alone->snapshot()));
  for (std::size_t step = 0; step < 2; ++step) {
    std::vector<TrainingBatch> uneven(split.dp_size());
    const TrainingBatch& early = uneven[step % uneven.size()] = batch_of(Aggregation::token_mean, {4});
    split.accumulate(uneven, loss, /*last=*/false);
    split.accumulate(split_batch(batch, split.dp_size()), loss);
    alone->accumulate(early, loss);
    alone->accumulate(batch, loss);
    check_gradients_match(*split.gradients(), *alone->gradients());
    const double norm = alone->step(layout_step).grad_norm;
    for (const StepResult& result : split.step(layout_step)) CHECK(std::abs(result.grad_norm / norm - 1) < 1e-4);
    alone->restore(split.state());
  }
  const std::vector<std::vector<float>> expected = alone->forward(batch).outputs;
  const std::vector<std::vector<float>> outputs = split.forward(batch);
  REQUIRE(outputs.size() == expected.size());
  for (std::size_t response = 0; response < outputs.size(); ++response)
    check_close(outputs[response], expected[response]);
}

TEST_CASE("Split layouts: each gives one process's gradient, for policy and critic") {
  const Layout layout = GENERATE(from_range(layouts));
  const auto [family, head] = GENERATE(table<std::string, Head>({{"qwen3", Head::policy}, {"gpt2", Head::value}}));
  check_matches_one_process({.model = splittable_model(family), .head = head}, layout, *loss_for(head));
}

TEST_CASE("Split layouts: every family matches, in the reference form too") {
  const UseKernels use(GENERATE(supported_kernels().front(), std::string("plain")));
  const std::string family =
      GENERATE("llama", "gemma3_text", "qwen2", "glm4", "gpt2", "qwen3_5_text", "qwen3_5_moe_text", "qwen3_moe");
  CAPTURE(family);
  const bool is_llama = family == "llama";
  const ModelSource model = splittable_model(
      family, is_llama ? R"("attention_bias": true, "mlp_bias": true)" : R"("tie_word_embeddings": true)");
  check_matches_one_process({.model = model, .recompute_activations = is_llama}, layouts.back(), *loss_for());
}

TEST_CASE("Split layouts: the small dense families match") {
  const auto [family, extra] = GENERATE(table<std::string, std::string>(
      {{"smollm3", R"("no_rope_layer_interval": 2)"},
       {"olmo2", R"("attention_bias": true)"},
       {"olmo3", R"("sliding_window": 5)"},
       {"phi3", R"("partial_rotary_factor": 0.5)"},
       {"granite", R"("attention_multiplier": 0.2, "residual_multiplier": 0.4, "logits_scaling": 2)"},
       {"ministral3", R"("rope_parameters": {"llama_4_scaling_beta": 0.3, "original_max_position_embeddings": 4})"}}));
  CAPTURE(family);
  check_matches_one_process({.model = splittable_model(family, extra)}, layouts.back(), *loss_for());
}

TEST_CASE("Split layouts: a hybrid's gradient is all-reduced only once it is complete") {
  check_matches_one_process({.model = splittable_model("qwen3_5_text")}, {"replicated", 2, 1}, *loss_for());
}

TEST_CASE("Split layouts: an adapter matches") {
  const UseKernels use(GENERATE(supported_kernels().front(), std::string("plain")));
  const auto [family, head, layout] =
      GENERATE(table<std::string, Head, std::size_t>({{"glm4", Head::policy, 5},
                                                      {"qwen2", Head::value, 2},
                                                      {"gpt2", Head::policy, 0},
                                                      {"qwen3_5_moe_text", Head::policy, 5},
                                                      {"qwen3_5_moe_text", Head::value, 3}}));
  const LoraSettings lora{.rank = 3, .targets = {"attention", "mlp", "unembedding"}};
  check_matches_one_process({.model = splittable_model(family), .head = head, .lora = lora}, layouts[layout],
                            *loss_for(head));
}

TEST_CASE("Split layouts: the vocabulary-parallel loss keeps to top-k's ids, and gives the entropy's gradient") {
  TrainingBatch batch = batch_of();
  for (TrainingGroup& group : batch.groups) {
    TrainingResponse& response = group.responses[1];
    for (const Token token : response.tokens) response.kept.append(std::vector<Token>{(token + 7) % 21, token});
  }
  const auto loss = losses().make(GENERATE("ppo", "gspo"), {.entropy_coef = 0.3});
  check_matches_one_process({.model = splittable_model("llama")}, {"replicated", 4, 4}, *loss, batch);
}

TEST_CASE("Split layouts: offloading changes no result") {
  const Offload offload = GENERATE(Offload::optimizer, Offload::all);
  const Layout layout = GENERATE(Layout{"replicated", 1, 1}, Layout{"sharded", 2, 1});
  check_matches_one_process({.model = splittable_model("qwen2"), .offload = offload}, layout, *loss_for());
}

TEST_CASE("Split layouts: a frozen model gives the same outputs") {
  const TrainingEngineSettings settings{.model = splittable_model("qwen2"), .frozen = true};
  const auto expected = engine_of(settings)->forward(batch_of()).outputs;
  const auto outputs = SplitModel(settings, layouts.back()).forward(batch_of());
  for (std::size_t response = 0; response < expected.size(); ++response) {
    check_close(outputs.at(response), expected[response]);
  }
}

TEST_CASE("Split layouts: any layout's state restores exactly into any other") {
  const TrainingEngineSettings settings{.model = splittable_model("glm4")};
  std::vector<SplitModel> models{SplitModel(settings, {"replicated", 1, 1})};
  for (const Layout& layout : layouts) models.emplace_back(settings, layout);
  for (const SplitModel& from : models) {
    from.accumulate(split_batch(batch_of(), from.dp_size()), *loss_for());
    REQUIRE(from.step(layout_step).front().applied);
    const TrainerState saved = from.state();
    for (const SplitModel& to : models) {
      to.restore(saved);
      const TrainerState state = to.state();
      REQUIRE(state.updates == saved.updates);
      REQUIRE(same_tensors(*state.weights, *saved.weights));
      REQUIRE(same_tensors(*state.first_moments, *saved.first_moments));
      REQUIRE(same_tensors(*state.second_moments, *saved.second_moments));
    }
  }
}

TEST_CASE("Split layouts: later steps leave a snapshot alone, and four shards hold a quarter each") {
  const SplitModel split({.model = splittable_model("llama", R"("hidden_size": 128, "intermediate_size": 256)")},
                         {"sharded", 4, 1});
  const auto before = split.state().weights;
  const auto copy = store_tensors(*before);
  for (int step = 0; step < 2; ++step) {
    split.accumulate(split_batch(batch_of(), 4), *loss_for());
    REQUIRE(split.step(layout_step).front().applied);
  }
  CHECK(same_tensors(*store_tensors(*before), *copy));
  const auto size_of = [](const NamedTensors& tensors) {
    double size = 0;
    for (const std::string& name : tensors.names()) size += static_cast<double>(tensors.read(name).values.size());
    return size;
  };
  for (const auto& rank : split.ranks) CHECK(size_of(*rank->snapshot()) < 0.3 * size_of(*copy));
}

struct RefusingLoss : Loss {
  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    if (input.lengths[0] == 5) throw InputError("no response of five tokens");
    return {.loss = input.outputs.sum()};
  }
};

TEST_CASE("Split layouts: an FSDP rank that refuses its batch leaves no other waiting") {
  const SplitModel split({.model = splittable_model("llama"), .micro_batch_tokens = 30}, {"sharded", 2, 1});
  const TrainerState state = split.state();
  const TrainingBatch bad = GENERATE(TrainingBatch{.temperature = 0}, batch_of(Aggregation::token_mean, {5}));
  CHECK_THROWS_AS(split.accumulate({batch_of(), bad}, RefusingLoss()), InputError);
  split.restore(state);
  split.accumulate(split_batch(batch_of(), 2), *loss_for());
  check_gradients_match(*split.gradients(),
                        *gradient_of({.model = splittable_model("llama")}, batch_of(), *loss_for()));
}

TEST_CASE("Split layouts: a tensor-parallel size that cannot split the heads is refused with those that can") {
  CHECK_THROWS_WITH(check_tensor_parallel(read_architecture(small_model()), 4), ContainsSubstring("give 1 or 2"));
  CHECK_THROWS_WITH(engine_of({.model = small_model(), .tensor_parallel = 2}), ContainsSubstring("groups of 2"));
}

}  // namespace
}  // namespace troupe::testing
