#include "pipelines/rl/step_batch.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <utility>

#include "pipelines/rl/sample_metrics.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;
using Floats = std::vector<float>;
using Mask = std::vector<std::uint8_t>;

Response response_of(const std::vector<Version>& versions, const Mask& mask = {}) {
  return {.tokens = std::vector<Token>(versions.size(), 7),
          .logprobs = Floats(versions.size(), -1.0F),
          .versions = versions,
          .mask = mask};
}

/// One group at step 3, whose advantages are the returns to go.
struct OneGroup {
  static constexpr std::int64_t step = 3;
  RlSettings settings{.algorithm = {.advantage = {.name = "reinforce_pp"}}};
  IssuedGroup group{.ticket = {.group = {.row = 4}}, .prompt = {.tokens = {1}, .row = 6}};
  StepBatch batch{settings, step};
  ResponseRange range;

  void add(std::vector<Response> responses, std::vector<Score> scores) {
    settings.rollout.samples_per_prompt = std::ssize(responses);
    group.rollout = {.responses = std::move(responses), .scores = std::move(scores)};
    range = batch.add({&group});
    const AdvantageSettings& advantage = settings.algorithm.advantage;
    batch.estimate_advantages(*advantage_estimators().make(advantage.name, advantage), range);
  }

  [[nodiscard]] TrainingResponse trained(std::size_t index, Trainer trainer = Trainer::policy) const {
    return batch.loss_batch(trainer, range).batch.groups.at(0).responses.at(index);
  }

  [[nodiscard]] double denominator() const { return batch.loss_batch(Trainer::policy, range).denominator; }

  std::vector<TrainedSample> take_samples() { return std::move(batch).take_samples(); }

  Metrics finish() {
    Metrics metrics;
    batch.report(metrics);
    metrics.merge(sample_metrics(take_samples(), step, range.end));
    return metrics;
  }
};

TEST_CASE_METHOD(OneGroup, "an observation has no weight, is no step, and is not counted") {
  settings.algorithm.advantage.gamma = 0.5;
  add({response_of({2, 0, 0, 2, 0}, {1, 0, 0, 1, 0})}, {{.reward = 1.0}});
  CHECK(trained(0).weights == Floats{1, 0, 0, 1, 0});
  CHECK(trained(0).columns.at(column::advantages) == Floats{0.5, 0, 0, 1, 0});
  CHECK(denominator() == 2);

  const Metrics metrics = finish();
  CHECK(metrics.at("tokens/trained") == 2);
  CHECK(metrics.at("response/length_max") == 2);
  CHECK(metrics.at("offpolicy/staleness_max") == 0);
  CHECK(metrics.at("offpolicy/partial_fraction") == 0);
}

TEST_CASE_METHOD(OneGroup, "rewards count from where they were earned") {
  add({response_of({2, 2, 2, 2}, {1, 0, 1, 1})}, {{.reward = 7.0, .token_rewards = {1, 2, 0, 4}}});
  CHECK(trained(0).columns.at(column::advantages) == Floats{7, 0, 4, 4});
}

TEST_CASE_METHOD(OneGroup, "a response that abstains is in no baseline, loss or mean, and is counted") {
  settings.algorithm.advantage.name = "rloo";
  add({response_of({2}), response_of({2, 2, 2}), response_of({2})},
      {{.reward = 1.0},
       {.reward = 9.0, .verdict = Verdict::abstained, .metrics = {{"x", 1}}, .abstains = true},
       {.reward = 4.0}});
  CHECK(batch.forward_batch(Trainer::critic, range).groups.at(0).responses.size() == 2);
  CHECK(trained(0).columns.at(column::advantages) == Floats{-3});
  CHECK(trained(1).columns.at(column::advantages) == Floats{3});
  CHECK(denominator() == 2);

  const std::vector<TrainedSample> samples = take_samples();
  CHECK((samples.at(1).advantages == Floats{0, 0, 0} && samples.at(2).advantages == Floats{3}));
  const Metrics metrics = sample_metrics(samples, step, 3);
  CHECK((metrics.at("reward/mean") == 2.5 && metrics.at("reward/std") == 1.5 && !metrics.contains("reward/x")));
  CHECK((metrics.at("reward/abstained") == 1 && metrics.at("tokens/trained") == 2));
}

TEST_CASE_METHOD(OneGroup, "a response whose siblings all abstain has no advantage") {
  settings.algorithm.advantage.name = "grpo";
  add({response_of({2}), response_of({2})}, {{.abstains = true}, {.reward = 4.0}});
  CHECK(trained(0).columns.at(column::advantages) == Floats{0});
}

TEST_CASE_METHOD(OneGroup, "per-token lists of the wrong length fail the run") {
  CHECK_THROWS_WITH(add({response_of({2, 2}, {1})}, {Score{}}), ContainsSubstring("mask"));
  CHECK_THROWS_WITH(add({response_of({2, 2})}, {{.token_rewards = {1}}}), ContainsSubstring("1 token rewards for 2"));
}

TEST_CASE_METHOD(OneGroup, "a sample names its row in the data file") {
  add({response_of({2})}, {Score{}});
  CHECK(take_samples().at(0).row == 6);
}

TEST_CASE_METHOD(OneGroup, "stale tokens leave only the policy's loss, and keep their place in its denominator") {
  settings.algorithm.max_token_staleness = 1;
  add({response_of({0, 0, 1, 2, 2}, {1, 0, 1, 1, 1})}, {{.reward = 1.0}});
  CHECK(trained(0).weights == Floats{0, 0, 1, 1, 1});
  CHECK(trained(0, Trainer::critic).weights == Floats{1, 0, 1, 1, 1});
  CHECK(denominator() == 4);
  CHECK(finish().at("offpolicy/stale_fraction") == 0.25);
}

TEST_CASE_METHOD(OneGroup, "the overlong penalty reaches the advantages, and is logged apart from the reward") {
  settings.rollout.max_new_tokens = 4;
  settings.algorithm.overlong = {.tokens = 2, .factor = 0.5};
  add({response_of({2, 2}), response_of({2, 2, 2}), response_of({2, 2, 2, 2}, {1, 1, 0, 0})},
      std::vector<Score>(3, {.reward = 1.0}));
  CHECK(trained(0).columns.at(column::advantages) == Floats{1, 1});
  CHECK(trained(1).columns.at(column::advantages) == Floats{0.75, 0.75, 0.75});
  CHECK(trained(2).columns.at(column::advantages) == Floats{0.5, 0.5, 0, 0});

  const Metrics metrics = finish();
  CHECK(metrics.at("reward/mean") == 1.0);
  CHECK(metrics.at("penalty/overlong") == 0.25);
}

TEST_CASE_METHOD(OneGroup, "gspo takes the mean of each response unless told otherwise") {
  settings.algorithm.loss.name = "gspo";
  add({response_of({2, 2})}, {Score{}});
  CHECK(trained(0).weights == Floats{0.5, 0.5});
  settings.algorithm.aggregation = Aggregation::token_mean;
  CHECK(trained(0).weights == Floats{1, 1});
}

TEST_CASE_METHOD(OneGroup, "the critic aggregates as the policy does unless told otherwise") {
  add({response_of({2, 2})}, {Score{}});
  CHECK(batch.loss_batch(Trainer::critic, range).denominator == 2);
  settings.algorithm.critic_aggregation = Aggregation::sequence_mean;
  CHECK(batch.loss_batch(Trainer::critic, range).denominator == 1);
  CHECK(denominator() == 2);
}

TEST_CASE_METHOD(OneGroup, "the reference scores the distribution that was sampled") {
  settings.rollout.sampling.temperature = 0.5;
  Response response = response_of({2});
  response.kept.append(std::vector<Token>{7, 9});
  add({response}, {Score{}});
  const TrainingBatch sent = batch.forward_batch(Trainer::reference, range);
  CHECK(sent.temperature == 0.5);
  CHECK(sent.groups.at(0).responses.at(0).kept.ids == response.kept.ids);
}

TEST_CASE_METHOD(OneGroup, "a reward's own metrics are averaged, and replace no built-in one") {
  add({response_of({2}), response_of({2})}, {{.reward = 1.0, .metrics = {{"format", 1.0}, {"mean", 9.0}}},
                                             {.reward = 0.0, .metrics = {{"format", 0.5}, {"calls", 3.0}}}});
  const Metrics metrics = finish();
  CHECK(metrics.at("reward/format") == 0.75);
  CHECK(metrics.at("reward/calls") == 3.0);
  CHECK(metrics.at("reward/mean") == 0.5);
  CHECK(metrics.at("reward/extra/mean") == 9.0);
  CHECK(metrics.at("verdict/scored") == 2);
}

}  // namespace
}  // namespace troupe
