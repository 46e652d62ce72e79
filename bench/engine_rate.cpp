// Times whole RL steps of the two engines on one device, in bf16 with random weights.
// Reads {"config", "device", "prompts", "samples", "new_tokens", "rounds"} from standard input, where the config is a
// model's config.json. Prints {"rounds", "peak_bytes"}, with the seconds of each phase of each round but an untimed
// first.

#include <nlohmann/json.hpp>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <iostream>
#include <numeric>

#include "engines/algorithms/loss.h"
#include "engines/algorithms/loss_registry.h"
#include "engines/devices/devices.h"
#include "engines/inference/inference_engine.h"
#include "engines/model/families/families.h"
#include "engines/support/memory.h"
#include "engines/support/stopwatch.h"
#include "engines/text/text_codec.h"
#include "engines/training/training_engine.h"

namespace troupe {
namespace {

using Prompts = std::vector<std::vector<Token>>;

constexpr std::int64_t pass_tokens = 8192;

struct Sampled {
  TrainingBatch batch;
  std::vector<double> full_steps;  ///< The seconds of each pass that gave every response a token.
};

Sampled sample(InferenceEngine& engine, const Prompts& prompts, std::uint64_t samples, std::int32_t new_tokens) {
  for (std::uint64_t id = 0; id < prompts.size(); ++id) {
    SampleRequest request{.id = id, .prompt = prompts[id], .sampling = {.ignore_eos = true}};
    for (std::uint64_t draw = 0; draw < samples; ++draw) {
      request.draws.push_back({.seed = id * samples + draw, .max_new_tokens = new_tokens});
    }
    engine.submit(std::move(request), std::nullopt);
  }
  Sampled result;
  while (engine.has_work()) {
    const Stopwatch watch;
    const InferenceProgress progress = engine.step();
    const bool full = std::cmp_equal(progress.sampled_tokens, samples * prompts.size()) && progress.finished.empty();
    if (full) result.full_steps.push_back(watch.seconds());
    for (const SampledGroup& sampled : progress.finished) {
      TrainingGroup& group = result.batch.groups.emplace_back(TrainingGroup{.prompt = prompts[sampled.id]});
      for (const Response& response : sampled.responses) {
        const std::vector<float> ones(response.tokens.size(), 1.0F);
        group.responses.push_back(
            {.tokens = response.tokens,
             .weights = ones,
             .columns = {{column::advantages, ones}, {column::sampler_logprobs, response.logprobs}}});
      }
    }
  }
  return result;
}

/// Over the last few, when the sequences are nearly at their full length.
double late_mean(std::span<const double> seconds) {
  seconds = seconds.last(std::min<std::size_t>(seconds.size(), 16));
  return std::accumulate(seconds.begin(), seconds.end(), 0.0) / static_cast<double>(seconds.size());
}

nlohmann::json measure(const nlohmann::json& job) {
  const Placement placement =
      choose_placement(job.at("device") == "cpu" ? DeviceKind::cpu : DeviceKind::cuda, ComputeType::bf16);
  ModelSource model = open_model("builtin:tiny");
  model.files["config.json"] = job.at("config").dump();
  const auto prompts = job.at("prompts").get<Prompts>();
  const auto samples = job.at("samples").get<std::int64_t>();
  const auto new_tokens = job.at("new_tokens").get<std::int32_t>();
  const std::int64_t rows = std::ssize(prompts) * samples;

  const auto trainer = training_engines().make(
      "replicated", {.model = model, .placement = placement, .micro_batch_tokens = pass_tokens});
  const std::int64_t one_response =
      min_kv_cache_bytes(read_architecture(model).kv_bytes_per_token() / 2, std::ssize(prompts.at(0)), new_tokens);
  const auto generator =
      inference_engines().make("paged", {.model = model,
                                         .text = std::make_shared<TextCodec>(model.name, model.files),
                                         .placement = placement,
                                         .kv_cache_bytes = (rows + 1) * one_response,
                                         .max_batch = rows,
                                         .prefill_tokens = pass_tokens});
  const auto loss = losses().make("ppo", {});
  nlohmann::json rounds;
  for (Version round = 0; round <= job.at("rounds").get<Version>(); ++round) {
    const Stopwatch watch;
    generator->install({.version = round, .tensors = trainer->snapshot()});
    const Sampled sampled = sample(*generator, prompts, samples, new_tokens);
    const double sampling = watch.seconds();
    const Totals totals = trainer->accumulate(sampled.batch, *loss);
    if (!trainer->step({}).applied) throw std::runtime_error("the gradient was not finite");
    if (round == 0) continue;
    rounds.push_back({{"decode", late_mean(sampled.full_steps)},
                      {"sampling", sampling},
                      {"training", watch.seconds() - sampling},
                      {"logprob_gap", totals.at(total::logprob_gap) / totals.at(total::tokens)}});
  }
  return {{"rounds", rounds}, {"peak_bytes", peak_gpu_bytes(placement)}};
}

}  // namespace
}  // namespace troupe

int main() {
  troupe::keep_freed_memory();  // As the troupe program does.
  spdlog::set_default_logger(spdlog::stderr_color_mt("engine_rate"));
  std::cout << troupe::measure(nlohmann::json::parse(std::cin)) << '\n';
}
