#pragma once

#include <algorithm>

#include "engines/algorithms/aggregation.h"
#include "engines/algorithms/loss.h"
#include "engines/algorithms/loss_registry.h"
#include "engines/training/training_engine.h"
#include "tests/helpers/small_model.h"

namespace troupe::testing {

inline std::shared_ptr<TrainingEngine> engine_of(const TrainingEngineSettings& settings = {.model = small_model()}) {
  return training_engines().make("replicated", settings);
}

inline std::shared_ptr<Loss> loss_for(Head head = Head::policy) {
  return losses().make(head == Head::policy ? "ppo" : "value", {});
}

/// Uneven lengths, with every column that either loss reads.
inline TrainingBatch batch_of(Aggregation mode = Aggregation::token_mean,
                              const std::vector<std::size_t>& lengths = {1, 17, 6}) {
  TrainingBatch batch{.temperature = 0.8};
  std::uint64_t seed = 0;
  for (const std::size_t prompt_tokens : {9, 1, 22}) {
    TrainingGroup& group = batch.groups.emplace_back(TrainingGroup{.prompt = random_tokens(prompt_tokens, ++seed)});
    for (const std::size_t length : lengths) {
      TrainingResponse response{.tokens = random_tokens(length, ++seed),
                                .weights = loss_weights(mode, std::vector<std::uint8_t>(length, 1), 20).weights};
      for (const char* name : {column::advantages, column::old_values, column::returns, column::sampler_logprobs}) {
        std::vector<float>& values = response.columns[name];
        while (values.size() < length) values.push_back(static_cast<float>(random_uniform({++seed})) - 2.5F);
      }
      group.responses.push_back(response);
    }
  }
  return batch;
}

inline double norm_of(const std::vector<float>& values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return std::sqrt(sum);
}

inline void check_gradients_match(const NamedTensors& actual, const NamedTensors& expected, double tolerance = 1e-4) {
  double whole = 0;
  for (const std::string& name : expected.names()) whole = std::hypot(whole, norm_of(expected.read(name).values));
  REQUIRE(whole > 0);
  for (const std::string& name : expected.names()) {
    const std::vector<float> reference = expected.read(name).values;
    std::vector<float> difference = actual.read(name).values;
    std::ranges::transform(difference, reference, difference.begin(), std::minus());
    CAPTURE(name);
    REQUIRE(norm_of(difference) <= tolerance * (norm_of(reference) + 1e-2 * whole));
  }
}

inline std::shared_ptr<const NamedTensors> gradient_of(const TrainingEngineSettings& settings,
                                                       const TrainingBatch& batch, const Loss& loss) {
  const auto engine = engine_of(settings);
  engine->accumulate(batch, loss);
  return engine->gradients();
}

}  // namespace troupe::testing
