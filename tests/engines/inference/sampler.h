#pragma once

#include "engines/inference/inference_engine.h"
#include "engines/text/text_codec.h"
#include "engines/training/training_engine.h"
#include "engines/weights/model_io.h"
#include "tests/helpers/small_model.h"

namespace troupe::testing {

/// Version v of a model is the one drawn from seed v, so every update is a large one.
struct Sampler {
  explicit Sampler(InferenceEngineSettings settings = {.model = small_model()}) : model(settings.model) {
    settings.text = std::make_shared<TextCodec>(model.name, model.files);
    engine = inference_engines().make("paged", settings);
    engine->install(version(0));
  }

  [[nodiscard]] WeightSnapshot version(Version number) const {
    return {.version = number, .tensors = load_policy(model, {}, number)};
  }

  /// The responses of all groups, in order of their ids.
  [[nodiscard]] std::vector<Response> drain() const {
    std::map<std::uint64_t, std::vector<Response>> groups;
    while (engine->has_work()) {
      for (SampledGroup& group : engine->step().finished) groups[group.id] = std::move(group.responses);
    }
    std::vector<Response> all;
    for (const auto& [id, responses] : groups) all.insert(all.end(), responses.begin(), responses.end());
    return all;
  }

  [[nodiscard]] std::vector<Response> sample(const SampleRequest& request) const {
    engine->submit(request, {});
    return drain();
  }

  [[nodiscard]] std::vector<float> trainer_logprobs(const SampleRequest& request, const Response& response,
                                                    Version number = 0) const {
    const auto trainer =
        training_engines().make("replicated", {.model = model, .seed = static_cast<std::uint64_t>(number)});
    const TrainingGroup group{.prompt = request.prompt,
                              .responses = {{.tokens = response.tokens, .kept = response.kept}}};
    return trainer->forward({.groups = {group}, .temperature = request.sampling.temperature}).outputs.at(0);
  }

  ModelSource model;
  std::shared_ptr<InferenceEngine> engine;
};

inline SampleRequest request_of(std::uint64_t id, std::size_t prompt_tokens, std::size_t samples, int new_tokens,
                                const SamplingSettings& sampling = {.ignore_eos = true}) {
  SampleRequest request{.id = id, .prompt = random_tokens(prompt_tokens, id), .sampling = sampling};
  while (request.draws.size() < samples) {
    request.draws.push_back({.seed = random_bits({id, request.draws.size()}), .max_new_tokens = new_tokens});
  }
  return request;
}

}  // namespace troupe::testing
