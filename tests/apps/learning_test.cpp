#include <catch2/generators/catch_generators.hpp>

#include <cmath>
#include <span>

#include "tests/helpers/program.h"

namespace troupe::testing {
namespace {

struct LearningFixture : ProgramFixture {
  int runs = 0;

  /// Trains the tiny task into a new folder, and returns the metrics.
  std::vector<Json> train(Texts overrides) {
    const std::string run = "run" + std::to_string(++runs);
    overrides.insert(overrides.end(), {"run.dir=" + run, "run.threads=1", "run.log_samples=none"});
    overrides.emplace_back("run.deterministic=true");  // So that the machine's load does not matter.
    CHECK_THAT(succeed(tiny(overrides)).err, !ContainsSubstring("has no effect"));
    return rows(run + "/metrics.jsonl");
  }
};

double mean(std::span<const Json> steps, const char* name) {
  double sum = 0.0;
  for (const Json& step : steps) sum += step.at(name).get<double>();
  return sum / static_cast<double>(steps.size());
}

double final_mean(std::span<const Json> steps, const char* name) {
  return mean(steps.last(10), name);
}

TEST_CASE_METHOD(LearningFixture, "each estimator and each loss learns the tiny task with four minibatches a step") {
  const std::string piece = GENERATE("advantage=grpo", "advantage=dr_grpo", "advantage=rloo", "advantage=reinforce_pp",
                                     "advantage=gae", "loss=gspo", "loss=cispo", "loss=importance_sampling");
  INFO(piece);
  // A second token, which is not graded, makes a response's ratio differ from its tokens'.
  Texts overrides = {"run.steps=120", "algorithm.minibatches=4", "algorithm." + piece,
                     "rollout={max_new_tokens: 2, ignore_eos: true}", "reward={kind: regex, pattern: '^(.)'}"};
  const bool clips = piece != "loss=importance_sampling";
  if (clips) overrides.emplace_back("algorithm={clip_low: 0.02, clip_high: 0.02}");
  if (piece == "advantage=gae") overrides.emplace_back("critic.lr=1e-3");

  const std::vector<Json> metrics = train(overrides);
  CHECK(mean(std::span(metrics).first(5), "reward/mean") < 0.2);
  CHECK(final_mean(metrics, "reward/mean") > 0.55);
  CHECK((mean(metrics, "policy/clip_fraction") > 0.03) == clips);
}

TEST_CASE_METHOD(LearningFixture, "a KL penalty keeps the policy nearer the reference") {
  const std::string place = GENERATE("loss", "reward");
  INFO(place);
  const auto with_coef = [&](const std::string& coef) {
    return train({"run.steps=150", "algorithm.kl={in: " + place + ", coef: " + coef + "}"});
  };
  const std::vector<Json> loose = with_coef("1e-9");
  const std::vector<Json> held = with_coef("4");
  CHECK(final_mean(loose, "policy/kl") > 0.3);
  CHECK(final_mean(held, "policy/kl") < 0.4 * final_mean(loose, "policy/kl"));
  // The starting model is nearly uniform, so the entropy is a second measure of the distance.
  CHECK(final_mean(held, "policy/entropy") > final_mean(loose, "policy/entropy") + 0.25);
}

TEST_CASE_METHOD(LearningFixture, "the KL starts at zero with any sampling settings, and grows in training") {
  const std::vector<Json> metrics =
      train({"run.steps=10", "algorithm.kl={coef: 0.01, estimator: k2}",
             "rollout={temperature: 0.7, top_k: 8, top_p: 0.9, max_new_tokens: 4}", "reward.kind=length"});
  CHECK(metrics.front().at("policy/kl").get<double>() < 1e-9);
  CHECK(metrics.back().at("policy/kl").get<double>() > 1e-4);
}

TEST_CASE_METHOD(LearningFixture, "the overlong penalty alone shortens responses") {
  const std::vector<Json> metrics = train({"run.steps=40", "policy.lr=1e-3", "rollout.max_new_tokens=8",
                                           "algorithm.overlong.tokens=8", "reward={kind: regex, pattern: never}"});
  CHECK(mean(metrics, "reward/mean") == 0.0);
  CHECK(std::abs(mean(metrics, "penalty/overlong") - (mean(metrics, "response/length_mean") / 8)) < 1e-6);
  CHECK(final_mean(metrics, "response/length_mean") < 0.6 * metrics.front().at("response/length_mean").get<double>());
}

}  // namespace
}  // namespace troupe::testing
