#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <set>

#include "engines/algorithms/loss_registry.h"
#include "engines/inference/inference_engine.h"
#include "engines/text/text_codec.h"
#include "engines/training/training_engine.h"
#include "engines/weights/adapted_weights.h"
#include "engines/weights/adapter_io.h"
#include "messages/stored_tensors.h"
#include "tests/helpers/small_model.h"
#include "tests/helpers/temp_folder.h"
#include "tests/helpers/use_kernels.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;
using testing::check_close;
using testing::random_tokens;
using testing::same_tensors;
using testing::small_model;
using Trainer = std::shared_ptr<TrainingEngine>;
using Snapshot = std::shared_ptr<const NamedTensors>;

Trainer trainer_of(const TrainingEngineSettings& settings) {
  return training_engines().make("replicated", settings);
}

std::vector<float> outputs_of(TrainingEngine& trainer, const std::vector<Token>& tokens = random_tokens(20, 2)) {
  return trainer.forward({.groups = {{.prompt = random_tokens(9, 1), .responses = {{.tokens = tokens}}}}}).outputs[0];
}

/// Two steps, since the first moves only the up matrices.
void train(TrainingEngine& trainer, const std::string& loss = "ppo") {
  const std::vector<float> ones(20, 1);
  TrainingResponse response{.tokens = random_tokens(20, 2), .weights = ones};
  for (const char* name : {column::advantages, column::old_values, column::returns}) response.columns[name] = ones;
  for (int step = 0; step < 2; ++step) {
    response.columns[column::sampler_logprobs] = response.columns[column::old_values] = outputs_of(trainer);
    trainer.accumulate({.groups = {{.prompt = random_tokens(9, 1), .responses = {response}}}},
                       *losses().make(loss, {}));
    REQUIRE(trainer.step({.optimizer = {.lr = 0.01}}).applied);
  }
}

const void* first_projection(const Snapshot& snapshot) {
  return dynamic_cast<const WeightProvider&>(*snapshot).module(2).weight.data_ptr();
}

/// A copy of the tensors as another process would receive them.
Snapshot plain_copy(const NamedTensors& tensors) {
  std::map<std::string, TensorData> copies;
  for (const std::string& name : tensors.names()) copies[name] = tensors.read(name);
  return std::make_shared<StoredTensors>(copies);
}

std::shared_ptr<InferenceEngine> sampler_of(InferenceEngineSettings settings) {
  settings.text = std::make_shared<TextCodec>(settings.model.name, settings.model.files);
  return inference_engines().make("paged", settings);
}

SampleRequest request(std::uint64_t id) {
  return {.id = id,
          .prompt = random_tokens(9, 1),
          .draws = {{.seed = 5, .max_new_tokens = 20}},
          .sampling = {.ignore_eos = true}};
}

std::map<std::uint64_t, Response> drain(InferenceEngine& sampler) {
  std::map<std::uint64_t, Response> responses;
  while (sampler.has_work()) {
    for (const SampledGroup& group : sampler.step().finished) responses[group.id] = group.responses[0];
  }
  return responses;
}

TEST_CASE("LoRA: adapters, a critic and a reference share one base, which training leaves alone") {
  const testing::UseKernels use(GENERATE(from_range(supported_kernels())));
  const ModelSource model = small_model(GENERATE("qwen3", "gpt2"));
  const Trainer reference = trainer_of({.model = model, .frozen = true});
  const Trainer first = trainer_of({.model = model, .lora = {.rank = 3, .seed = 1}});
  const Trainer second = trainer_of({.model = model, .lora = {.rank = 3, .seed = 2}});
  const Trainer critic = trainer_of({.model = model, .head = Head::value, .lora = {.rank = 4}});
  const std::vector<float> start = outputs_of(*reference);
  CHECK(outputs_of(*first) == start);
  CHECK_FALSE(same_tensors(*first->snapshot(), *second->snapshot()));

  const Snapshot before = first->snapshot();
  const Snapshot copy = plain_copy(*before);
  const std::vector<float> values = outputs_of(*critic);
  train(*first);
  train(*critic, "value");
  CHECK(outputs_of(*first) != start);
  CHECK(outputs_of(*critic) != values);
  CHECK(outputs_of(*second) == start);
  CHECK(outputs_of(*reference) == start);
  CHECK(same_tensors(*plain_copy(*before), *copy));
  for (const Trainer& trainer : {first, second, critic}) {
    CHECK(first_projection(trainer->snapshot()) == first_projection(reference->snapshot()));
    const Snapshot snapshot = trainer->snapshot();
    for (const at::Tensor& frozen : dynamic_cast<const AdaptedWeights&>(*snapshot).base()->tensors()) {
      CHECK_FALSE((frozen.requires_grad() || frozen.grad().defined()));
    }
  }
  const TrainerState state = first->state();
  for (const Snapshot& tensors : {state.weights, state.first_moments, state.second_moments, first->gradients()}) {
    for (const std::string& name : tensors->names()) CHECK_THAT(name, ContainsSubstring(".lora_"));
  }
}

TEST_CASE("LoRA: one generator serves several adapters and the bare base at once, without a copy of the base") {
  const ModelSource model = small_model(GENERATE("glm4", "llama"), R"("tie_word_embeddings": true)");
  const bool remote = GENERATE(false, true);
  const std::vector<Trainer> trainers{
      trainer_of({.model = model, .seed = 7, .frozen = true}),
      trainer_of({.model = model, .seed = 7, .lora = {.rank = 2, .alpha = 5, .targets = {"attention"}}}),
      trainer_of({.model = model, .seed = 7, .lora = {.rank = 17, .alpha = 5, .targets = {"mlp", "unembedding"}}}),
      trainer_of({.model = model, .seed = 7, .lora = {.rank = 1, .alpha = 5, .targets = {"unembedding"}}})};
  const auto sampler = sampler_of({.model = model, .lora = {.alpha = 5}, .seed = 7});
  for (std::uint64_t id = 0; id < trainers.size(); ++id) {
    if (id > 0) train(*trainers[id]);
    const Snapshot own = trainers[id]->snapshot();
    const Snapshot snapshot = sampler->prepare(remote && id > 0 ? plain_copy(*own) : own);
    CHECK(first_projection(snapshot) == first_projection(trainers[0]->snapshot()));
    sampler->submit(request(id), WeightSnapshot{.tensors = snapshot});
  }
  std::set<std::vector<float>> distinct;
  for (const auto& [id, response] : drain(*sampler)) {
    check_close(response.logprobs, outputs_of(*trainers[id], response.tokens));
    distinct.insert(response.logprobs);
  }
  CHECK(distinct.size() == trainers.size());

  const Snapshot foreign = trainer_of({.model = small_model("gpt2"), .lora = {.rank = 2}})->snapshot();
  CHECK_THROWS_WITH(sampler->install({.tensors = remote ? plain_copy(*foreign) : foreign}),
                    ContainsSubstring("another model"));
}

TEST_CASE("LoRA: the int8 generator applies the adapter") {
  if (cpu_kernels() == nullptr) SKIP("needs CPU kernels");
  const Trainer trainer = trainer_of({.model = small_model(), .lora = {.rank = 4}});
  const auto sampler = sampler_of({.model = small_model(), .quantization = Quantization::int8});
  for (Version version = 0; version < 2; ++version) {
    train(*trainer);
    sampler->install({.version = version, .tensors = trainer->snapshot()});
    sampler->submit(request(0), {});
    const Response response = drain(*sampler).at(0);
    check_close(response.logprobs, outputs_of(*trainer, response.tokens), 0.15);
  }
}

TEST_CASE("LoRA: a restored trainer matches an uninterrupted one, and refuses another adapter's state") {
  const Head head = GENERATE(Head::policy, Head::value);
  const std::string loss = head == Head::policy ? "ppo" : "value";
  const auto fresh = [&](const LoraSettings& lora) {
    return trainer_of({.model = small_model("mistral"), .head = head, .lora = lora});
  };
  const Trainer unbroken = fresh({.rank = 5});
  train(*unbroken, loss);
  const Trainer resumed = fresh({.rank = 5, .seed = 9});
  resumed->restore(unbroken->state());
  train(*unbroken, loss);
  train(*resumed, loss);
  CHECK(same_tensors(*resumed->snapshot(), *unbroken->snapshot()));
  CHECK_THROWS(fresh({.rank = 4})->restore(unbroken->state()));
  CHECK_THROWS(fresh({.rank = 5, .targets = {"mlp"}})->restore(unbroken->state()));
}

TEST_CASE("LoRA: training starts from either export") {
  const testing::TempFolder folder;
  const bool tied = GENERATE(false, true);
  const ModelSource built_in = small_model("qwen2", tied ? R"("tie_word_embeddings": true)" : "");
  export_policy(built_in, *load_policy(built_in, {}, 0), StorageType::fp32, folder / "base");
  const ModelSource base = open_model(folder / "base");
  const LoraSettings lora{.rank = 3, .alpha = 2.5, .targets = {"v_proj", "layers.1.mlp.up_proj", "lm_head"}};
  const Trainer trainer = trainer_of({.model = base, .lora = lora});
  train(*trainer);
  const std::vector<float> expected = outputs_of(*trainer);
  export_adapter(base, *plain_copy(*trainer->snapshot()), lora, 0, folder / "adapter");
  export_merged(base, *trainer->snapshot(), {}, 0, StorageType::fp32, folder / "merged");

  const ModelSource adapted = open_model(folder / "adapter");
  check_close(outputs_of(*trainer_of({.model = open_model(folder / "merged")})), expected);
  const Trainer reference = trainer_of({.model = adapted, .frozen = true});
  CHECK(outputs_of(*reference) == expected);
  CHECK(first_projection(reference->snapshot()) == first_projection(trainer->snapshot()));
  CHECK(same_tensors(*trainer_of({.model = adapted, .lora = {.rank = 3}})->snapshot(), *trainer->snapshot()));
  CHECK(outputs_of(*trainer_of({.model = adapted, .lora = lora})) == expected);
  check_close(outputs_of(*trainer_of({.model = adapted, .head = Head::value})),
              outputs_of(*trainer_of({.model = adapted, .head = Head::value, .lora = {.rank = 3}})));
  if (tied) {
    CHECK_THROWS_WITH(trainer_of({.model = adapted}), ContainsSubstring("tied to the embedding"));
  } else {
    check_close(outputs_of(*trainer_of({.model = adapted})), expected);
  }

  const auto refusal = [&](const LoraSettings& other) { trainer_of({.model = adapted, .lora = other}); };
  CHECK_THROWS_WITH(refusal({.rank = 4}), ContainsSubstring("rank: ") && ContainsSubstring("has 3"));
  CHECK_THROWS_WITH(refusal({.rank = 3, .alpha = 1}), ContainsSubstring("has 2.5"));
  CHECK_THROWS_WITH(refusal({.rank = 3, .targets = {"mlp"}}), ContainsSubstring("layers.1.mlp.up_proj"));
}

TEST_CASE("LoRA: an adapter of the built-in model remembers its base's seed") {
  const testing::TempFolder folder;
  const ModelSource tiny = open_model("builtin:tiny");
  const Trainer trainer = trainer_of({.model = tiny, .seed = 11, .lora = {.rank = 2}});
  export_adapter(tiny, *trainer->snapshot(), {}, 11, folder / "adapter");
  CHECK(first_projection(load_policy(open_model(folder / "adapter"), {}, 0)) == first_projection(trainer->snapshot()));
}

}  // namespace
}  // namespace troupe
