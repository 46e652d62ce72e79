// Times the two engines on one device, in bf16 with random weights: sampling groups, and then a PPO step on them.
// Reads {"config", "device", "prompts", "samples", "new_tokens", "rounds"} from standard input, where the config is a
// model's config.json, and prints {"sampling", "training"}: the seconds of each round, after one that is not timed.

#include <nlohmann/json.hpp>

#include <chrono>
#include <iostream>

#include "engines/algorithms/loss.h"
#include "engines/algorithms/loss_registry.h"
#include "engines/devices/devices.h"
#include "engines/inference/inference_engine.h"
#include "engines/support/memory.h"
#include "engines/text/text_codec.h"
#include "engines/training/training_engine.h"

namespace troupe {
namespace {

using Prompts = std::vector<std::vector<Token>>;

template <class Work>
std::vector<double> time_rounds(int rounds, const Work& work) {
  work();
  std::vector<double> seconds;
  while (std::ssize(seconds) < rounds) {
    const auto start = std::chrono::steady_clock::now();
    work();
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return seconds;
}

TrainingBatch sample(InferenceEngine& engine, const Prompts& prompts, std::uint64_t samples, std::int32_t new_tokens) {
  for (std::uint64_t id = 0; id < prompts.size(); ++id) {
    SampleRequest request{.id = id, .prompt = prompts[id], .sampling = {.ignore_eos = true}};
    for (std::uint64_t draw = 0; draw < samples; ++draw) {
      request.draws.push_back({.seed = id * samples + draw, .max_new_tokens = new_tokens});
    }
    engine.submit(std::move(request), std::nullopt);
  }
  TrainingBatch batch;
  while (engine.has_work()) {
    for (const SampledGroup& sampled : engine.step().finished) {
      TrainingGroup& group = batch.groups.emplace_back(TrainingGroup{.prompt = prompts[sampled.id]});
      for (const Response& response : sampled.responses) {
        const std::vector<float> ones(response.tokens.size(), 1.0F);
        group.responses.push_back(
            {.tokens = response.tokens,
             .weights = ones,
             .columns = {{column::advantages, ones}, {column::sampler_logprobs, response.logprobs}}});
      }
    }
  }
  return batch;
}

nlohmann::json measure(const nlohmann::json& job) {
  const Placement placement =
      choose_placement(job.at("device") == "cpu" ? DeviceKind::cpu : DeviceKind::cuda, ComputeType::bf16);
  ModelSource model = open_model("builtin:tiny");
  model.files["config.json"] = job.at("config").dump();
  const auto prompts = job.at("prompts").get<Prompts>();
  const auto samples = job.at("samples").get<std::int64_t>();
  const auto new_tokens = job.at("new_tokens").get<std::int32_t>();

  // A micro-batch is a group, as it is for transformers.
  const auto trainer = training_engines().make(
      "replicated",
      {.model = model, .placement = placement, .micro_batch_tokens = std::ssize(prompts.at(0)) + samples * new_tokens});
  const auto generator =
      inference_engines().make("paged", {.model = model,
                                         .text = std::make_shared<TextCodec>(model.name, model.files),
                                         .placement = placement,
                                         .kv_cache_bytes = std::int64_t{1} << 30,
                                         .max_batch = std::ssize(prompts) * samples});
  generator->install({.tensors = trainer->snapshot()});

  TrainingBatch batch;
  const auto sampling =
      time_rounds(job.at("rounds"), [&] { batch = sample(*generator, prompts, samples, new_tokens); });
  const auto loss = losses().make("ppo", {});
  const auto training = time_rounds(job.at("rounds"), [&] {
    trainer->accumulate(batch, *loss);
    if (!trainer->step({}).applied) throw std::runtime_error("the gradient was not finite");
  });
  return {{"sampling", sampling}, {"training", training}};
}

}  // namespace
}  // namespace troupe

int main() {
  troupe::keep_freed_memory();  // As the troupe program does.
  std::cout << troupe::measure(nlohmann::json::parse(std::cin)) << '\n';
}
