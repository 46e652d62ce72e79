#include <catch2/generators/catch_generators.hpp>

#include <algorithm>

#include "engines/algorithms/aggregation.h"
#include "engines/algorithms/loss_registry.h"
#include "engines/training/training_engine.h"
#include "messages/training.h"
#include "tests/helpers/small_model.h"
#include "tests/helpers/use_kernels.h"

namespace troupe {
namespace {

using testing::random_tokens;
using testing::small_model;

/// Two groups with masked tokens, whose proximal, sampler and reference log-probabilities are near `model`'s. The first
/// response of each group has no advantage.
TrainingBatch batch_near(const ModelSource& model, const std::vector<std::size_t>& lengths) {
  const auto engine = training_engines().make("replicated", {.model = model});
  TrainingBatch batch{.temperature = 0.8};
  std::uint64_t seed = 0;
  for (const std::size_t prompt_tokens : {9, 2}) {
    TrainingGroup& group = batch.groups.emplace_back(TrainingGroup{.prompt = random_tokens(prompt_tokens, ++seed)});
    for (const std::size_t length : lengths) group.responses.push_back({.tokens = random_tokens(length, ++seed)});
    const ForwardResult own = engine->forward({.groups = {group}, .temperature = batch.temperature});
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      TrainingResponse& response = group.responses[i];
      std::vector<std::uint8_t> mask;
      for (const float logprob : own.outputs[i]) {
        const auto noise = [&] { return static_cast<float>(random_uniform({++seed}) - 0.5); };
        mask.push_back(mask.size() % 5 == 3 ? 0 : 1);
        response.columns[column::advantages].push_back(i == 0 ? 0.0F : noise());
        for (const char* name : {column::proximal_logprobs, column::sampler_logprobs, column::reference_logprobs}) {
          response.columns[name].push_back(logprob + noise());
        }
      }
      response.weights = loss_weights(Aggregation::sequence_mean, mask, 0).weights;
    }
  }
  return batch;
}

std::vector<float> whole_gradient(const TrainingEngineSettings& settings, const TrainingBatch& batch,
                                  const LossSettings& loss) {
  const auto engine = training_engines().make("replicated", settings);
  engine->accumulate(batch, *losses().make(loss.name, loss));
  const auto gradients = engine->gradients();
  std::vector<float> whole;
  for (const std::string& name : gradients->names()) {
    const std::vector<float> values = gradients->read(name).values;
    whole.insert(whole.end(), values.begin(), values.end());
  }
  return whole;
}

double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0.0;
  double size = 0.0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual.at(i) - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

LossSettings with_every_term(const std::string& name, Correction correction) {
  return {.name = name,
          .clip_low = 0.05,
          .clip_high = 0.05,
          .correction = correction,
          .correction_floor = 0.7,
          .entropy_coef = 0.3,
          .kl_coef = 0.3};
}

TEST_CASE("No policy loss depends on the split or on the kernels") {
  const LossSettings loss = with_every_term(GENERATE("ppo", "gspo", "cispo", "importance_sampling"),
                                            GENERATE(Correction::token, Correction::sequence, Correction::mask));
  CAPTURE(loss.name, loss.correction);
  const TrainingBatch batch = batch_near(small_model(), {6, 1, 17, 9});
  std::vector<float> expected;
  {
    const testing::UseKernels plain("plain");
    expected = whole_gradient({.model = small_model()}, batch, loss);
  }
  for (const std::int64_t tokens : {1, 30, 2048}) {
    const TrainingEngineSettings settings{.model = small_model(), .micro_batch_tokens = tokens};
    CHECK(relative_error(whole_gradient(settings, batch, loss), expected) < 1e-5);
  }
}

TEST_CASE("A loss of whole responses is the same when the head's chunks cut through them") {
  const ModelSource model = small_model("llama", R"("vocab_size": 150000, "hidden_size": 8)");
  // Its 280 tokens make two chunks, which meet inside the first group's last response.
  TrainingBatch uneven = batch_near(model, {20, 45, 85});
  uneven.groups[1].responses.erase(uneven.groups[1].responses.begin());
  for (const LossSettings& loss :
       {with_every_term("gspo", Correction::token), with_every_term("ppo", Correction::sequence)}) {
    CHECK(relative_error(whole_gradient({.model = model}, uneven, loss),
                         whole_gradient({.model = model, .micro_batch_tokens = 1}, uneven, loss)) < 1e-4);
  }
}

TEST_CASE("Without any advantage, the bonus raises the entropy and the penalty lowers the KL") {
  TrainingBatch batch = batch_near(small_model(), {6, 17});
  for (TrainingGroup& group : batch.groups) std::ranges::fill(group.responses[1].columns[column::advantages], 0.0F);
  const auto change = [&](const LossSettings& settings, const char* name) {
    const auto engine = training_engines().make("replicated", {.model = small_model()});
    const auto loss = losses().make(settings.name, settings);
    const Totals before = engine->accumulate(batch, *loss);
    CHECK(before.at(total::tokens) == 2 * (5 + 14));
    engine->step({.optimizer = {.lr = 1e-4}});
    return engine->accumulate(batch, *loss).at(name) - before.at(name);
  };
  CHECK(change({.entropy_coef = 0.1}, total::entropy) > 0.01);
  CHECK(change({.kl_coef = 0.1}, total::kl) < -0.01);
}

}  // namespace
}  // namespace troupe
