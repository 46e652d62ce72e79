#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>
#include <numbers>

#include "engines/support/error.h"
#include "tests/helpers/scripted_run.h"

namespace troupe::scripted {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;

std::vector<TrainingResponse> responses_of(const Trainer::Update& update) {
  std::vector<TrainingResponse> responses;
  for (const TrainingBatch& batch : update.batches) {
    for (const TrainingGroup& group : batch.groups) {
      responses.insert(responses.end(), group.responses.begin(), group.responses.end());
    }
  }
  return responses;
}

bool all_equal(const std::vector<float>& values, float wanted) {
  return !values.empty() && std::ranges::count(values, wanted) == std::ssize(values);
}

/// A reference model that gives every token the log-probability 0.
std::shared_ptr<Trainer> train_with_reference(Run& run) {
  const auto reference = std::make_shared<Trainer>("reference");
  GivenEngines engines = run.engines();
  engines.reference = reference;
  REQUIRE(ending_of(run.train(engines)) == "done");
  return reference;
}

/// Writes 'l' where the trainer is told of the last batch, 'a' for a batch and 's' for a step.
class SpelledCalls final : public TrainingEngine {
 public:
  std::string calls;

  ForwardResult forward(const TrainingBatch& batch) override { return inner_.forward(batch); }
  void expect_last_batch() override { calls += 'l'; }
  Totals accumulate(const TrainingBatch& batch, const Loss& loss) override {
    calls += 'a';
    began = true;
    return inner_.accumulate(batch, loss);
  }
  StepResult step(const StepRequest& request) override {
    calls += 's';
    return inner_.step(request);
  }
  std::shared_ptr<const NamedTensors> snapshot() override { return inner_.snapshot(); }
  std::shared_ptr<const NamedTensors> gradients() override { return inner_.gradients(); }
  TrainerState state() override { return inner_.state(); }
  void restore(const TrainerState& state) override { inner_.restore(state); }

  std::atomic<bool> began = false;

 private:
  Trainer inner_{"policy"};
};

TEST_CASE("a step reports what was sampled and trained") {
  Run run;
  run.settings.rollout.max_staleness = 0;
  run.settings.rollout.max_new_tokens = 3;
  run.settings.rollout.sampling = {.temperature = 0.7, .top_k = 5};
  run.settings.policy = {.optimizer = {.lr = 0.5}, .schedule = {.warmup_steps = 2}};
  run.settings.shuffle = false;
  run.generator->length = [](Token row, std::uint64_t) { return 2 + row; };
  run.reward->judge = [](const std::string& label, const std::string&) {
    return label == "0" ? Score{1.0, Verdict::correct} : Score{0.0, Verdict::wrong};
  };
  REQUIRE(ending_of(run.train()) == "done");

  const Metrics expected{{"reward/mean", 1.0 / 3},
                         {"reward/std", std::numbers::sqrt2 / 3},
                         {"reward/uniform_fraction", 1},
                         {"verdict/correct", 2},
                         {"verdict/wrong", 4},
                         {"verdict/no_answer", 0},
                         {"response/length_mean", 16.0 / 6},
                         {"response/length_max", 3},
                         {"response/truncated_fraction", 1.0 / 3},
                         {"tokens/trained", 16},
                         {"policy/loss", 2},
                         {"policy/grad_norm", 3},
                         {"policy/entropy", 0.5},
                         {"policy/clip_fraction", 0.25},
                         {"policy/lr", 0.25},
                         {"policy/skipped", 0},
                         {"offpolicy/logprob_gap", 0.125},
                         {"offpolicy/ess", 0.5},
                         {"offpolicy/staleness_max", 0}};
  for (const auto& [name, value] : expected) {
    CAPTURE(name);
    CHECK(run.steps[0].metrics.at(name) == Approx(value));
  }
  double unaccounted = 0.0;
  for (const Run::Step& step : run.steps) {
    unaccounted += step.metrics.at("tokens/sampled") - step.metrics.at("tokens/trained");
    for (const char* name : {"time/step", "time/trainer_idle", "time/generator_idle", "time/weight_sync"}) {
      CHECK(step.metrics.at(name) >= 0.0);
    }
  }
  CHECK(unaccounted == 0.0);

  const Trainer::Update& update = run.policy->updates[0];
  CHECK(update.request.denominator == 16.0);
  CHECK(update.batches[0].temperature == 0.7);
  CHECK(run.policy->updates[1].request.optimizer.lr == 0.5);
  CHECK(run.policy->forward_passes == 0);
  for (const TrainingResponse& response : responses_of(update)) {
    CHECK(response.kept.ids == response.tokens);
    CHECK(all_equal(response.columns.at(column::sampler_logprobs), -1.5F));
    CHECK_FALSE(response.columns.contains(column::proximal_logprobs));
  }
}

TEST_CASE("groups are formed by id, though prompts have one text and finish in any order") {
  Run run;
  run.settings.shuffle = false;
  run.settings.steps = 1;
  run.generator->length = [](Token row, std::uint64_t) { return 30 - (10 * row); };
  run.reward->judge = [calls = 0](const std::string& label, const std::string&) mutable {
    const double bonus = calls++ % 2;
    return Score{.reward = label == "1" ? 0.35 : std::stod(label) + bonus};
  };
  REQUIRE(ending_of(run.train()) == "done");

  REQUIRE(run.steps[0].samples.size() == 6);
  std::int64_t index = 0;
  for (const TrainedSample& sample : run.steps[0].samples) {
    CHECK(sample.row == index++ / 2);
    CHECK(std::ssize(sample.advantages) == 30 - (10 * sample.row));
    CHECK(sample.mask == std::vector<std::uint8_t>(sample.advantages.size(), 1));
    if (sample.row == 1) {
      CHECK(all_equal(sample.advantages, 0.0F));
    } else {
      CHECK(sample.advantages[0] == Approx((sample.sample == 0 ? -1 : 1) * std::sqrt(0.5)).epsilon(1e-4));
    }
  }
}

TEST_CASE("the trainer starts on finished groups while the rest are being sampled") {
  Run run;
  run.settings.steps = 1;
  run.settings.shuffle = false;
  run.settings.rollout.prompts_per_step = 4;
  run.generator->groups_per_step = 1;
  std::atomic<bool> training = false;
  // Only one group finishes until training starts.
  run.generator->yields = [&] { return run.generator->finished > 0 && !training; };
  run.hook = [&](const std::string& call) {
    if (call == "policy/accumulate") training = true;
  };
  REQUIRE(ending_of(run.train()) == "done");

  const Trainer::Update& update = run.policy->updates.at(0);
  CHECK(update.batches.at(0).groups.size() == 1);
  CHECK(responses_of(update).size() == 8);
  CHECK(update.request.denominator == run.steps[0].metrics.at("tokens/trained"));
}

TEST_CASE("the trainer is told which batch a step follows") {
  Run run;
  run.settings.steps = 1;
  run.settings.rollout.prompts_per_step = 2;
  const auto policy = std::make_shared<SpelledCalls>();
  std::string expected;
  SECTION("when it starts on finished groups") {
    run.generator->groups_per_step = 1;
    run.generator->yields = [&] { return run.generator->finished > 0 && !policy->began; };
    expected = "alas";
  }
  SECTION("with minibatches") {
    run.settings.algorithm.minibatches = 2;
    expected = "laslas";
  }
  GivenEngines engines = run.engines();
  engines.policy = policy;
  REQUIRE(ending_of(run.train(engines)) == "done");
  CHECK(policy->calls == expected);
}

TEST_CASE("the reference is asked only for a KL penalty") {
  Run run;
  SECTION("not with a coefficient of 0") {}
  SECTION("nor before the policy is trained") {
    run.add_critic();
    run.settings.algorithm.kl = {.coef = 0.5, .place = KlPlace::reward};
    run.settings.algorithm.critic_only_steps = run.settings.steps;
  }
  CHECK(train_with_reference(run)->forward_passes == 0);
  CHECK_FALSE(run.steps.back().metrics.contains("policy/kl"));
}

TEST_CASE("a KL in the loss needs a pass of the reference, but none of the policy") {
  Run run;
  run.settings.algorithm.kl.coef = 0.5;
  CHECK(train_with_reference(run)->forward_passes >= run.settings.steps);
  CHECK(run.policy->forward_passes == 0);
  for (const TrainingResponse& response : responses_of(run.policy->updates.back())) {
    CHECK(all_equal(response.columns.at(column::reference_logprobs), 0.0F));
  }
  CHECK_FALSE(run.steps.back().metrics.contains("penalty/kl"));
}

TEST_CASE("a KL in the reward is that of the policy at the start of the step") {
  Run run;
  run.settings.steps = 2;
  run.settings.algorithm.advantage.name = "reinforce_pp";
  run.settings.algorithm.whiten = false;
  run.settings.algorithm.kl = {.coef = 2.0, .place = KlPlace::reward};
  run.generator->length = [](Token, std::uint64_t) { return 2; };
  run.reward->judge = [](const std::string&, const std::string&) { return Score{.reward = 1.0}; };
  train_with_reference(run);

  CHECK(run.steps[0].samples[0].advantages == std::vector{1.0F, 1.0F});
  CHECK(run.steps[1].samples[0].advantages == std::vector{1.5F, 1.25F});
  CHECK(run.steps[1].metrics.at("policy/kl") == -0.125);
  CHECK(run.steps[1].metrics.at("penalty/kl") == -0.5);
  CHECK(run.steps[1].metrics.at("reward/mean") == 1.0);
}

TEST_CASE("the aggregation sets the denominator") {
  Run run;
  run.settings.algorithm.aggregation = Aggregation::sequence_sum;
  REQUIRE(ending_of(run.train()) == "done");
  CHECK(run.policy->updates[0].request.denominator == 6.0);
  CHECK(run.steps[0].metrics.at("policy/loss") == Approx(2.0 * run.steps[0].metrics.at("response/length_mean")));
}

TEST_CASE("several updates a step clip against the policy at the start of the step") {
  Run run;
  run.settings.steps = 2;
  run.settings.algorithm.minibatches = 2;
  run.settings.algorithm.epochs = 3;
  run.add_delays(3);
  REQUIRE(ending_of(run.train()) == "done");

  REQUIRE(run.policy->updates.size() == 12);
  for (std::size_t index = 0; index < 12; ++index) {
    const std::size_t step = index / 6;
    const std::vector<TrainingResponse> responses = responses_of(run.policy->updates[index]);
    REQUIRE(responses.size() == 3);
    std::size_t tokens = 0;
    for (std::size_t i = 0; i < 3; ++i) {
      const TrainedSample& sample = run.steps[step].samples[(index % 2 * 3) + i];
      CHECK(responses[i].tokens == sample.response.tokens);
      CHECK(responses[i].columns.at(column::advantages) == sample.advantages);
      CHECK(all_equal(responses[i].columns.at(column::proximal_logprobs), step == 0 ? 0.0F : -0.75F));
      tokens += responses[i].tokens.size();
    }
    CHECK(run.policy->updates[index].request.denominator == static_cast<double>(tokens));
  }
  CHECK(run.steps[1].metrics.at("policy/loss") == Approx(2.0));
}

TEST_CASE("PPO takes its values from before the update, and the reward lands on the last token") {
  Run run;
  run.add_critic();
  run.settings.steps = 2;
  run.settings.algorithm.whiten = false;
  run.settings.algorithm.advantage.gamma = 0.5;
  run.generator->length = [](Token, std::uint64_t) { return 2; };
  run.reward->judge = [](const std::string&, const std::string&) { return Score{.reward = 1.0}; };
  REQUIRE(ending_of(run.train()) == "done");

  REQUIRE(responses_of(run.critic->updates[1]).size() == 6);
  for (const TrainingResponse& response : responses_of(run.critic->updates[1])) {
    CHECK(response.columns.at(column::old_values) == std::vector{-0.125F, -0.125F});
    CHECK(response.columns.at(column::returns) == std::vector{0.5F, 1.0F});
  }
  CHECK(run.steps[1].samples[0].advantages == std::vector{0.625F, 1.125F});
  CHECK(run.steps[1].metrics.at("critic/loss") == Approx(2.0));
  CHECK(run.steps[1].metrics.at("critic/lr") == 1.0e-5);
  CHECK(run.steps[1].metrics.at("critic/explained_variance") == Approx(0.0).margin(1e-6));
}

TEST_CASE("PPO whitens over the whole step by default") {
  Run run;
  run.add_critic();
  REQUIRE(ending_of(run.train()) == "done");

  std::vector<double> sums(3);
  for (const TrainingResponse& response : responses_of(run.policy->updates[0])) {
    for (const float advantage : response.columns.at(column::advantages)) {
      for (int power = 0; power < 3; ++power) sums[power] += std::pow(advantage, power);
    }
  }
  CHECK(sums[1] == Approx(0.0).margin(1e-4));
  CHECK(sums[2] == Approx(sums[0] - 1).epsilon(1e-3));
}

TEST_CASE("steps that train only the critic still publish versions") {
  Run run;
  run.add_critic();
  run.settings.steps = 4;
  run.settings.rollout.max_staleness = 0;
  run.settings.algorithm.critic_only_steps = 2;
  run.settings.policy = {.optimizer = {.lr = 1.0}, .schedule = {.warmup_steps = 2}};
  const TrainResult outcome = run.train();
  REQUIRE(ending_of(outcome) == "done");

  CHECK(run.critic->updates.size() == 4);
  CHECK(updates_of(outcome.weights) == 2);
  CHECK(run.policy->snapshots.size() == 3);
  CHECK_FALSE(run.steps[1].metrics.contains("policy/loss"));
  CHECK(run.steps[2].samples[0].response.versions[0] == 2);
  CHECK(run.steps[2].metrics.at("policy/lr") == 0.5);
}

TEST_CASE("steps without reward variance draw one warning") {
  Run run;
  run.settings.steps = 12;
  SECTION("when every answer is wrong") {
    run.reward->judge = [](const std::string&, const std::string&) { return Score{.verdict = Verdict::no_answer}; };
    REQUIRE(ending_of(run.train()) == "done");
    REQUIRE(run.warnings.size() == 1);
    CHECK_THAT(run.warnings[0], ContainsSubstring("6 no_answer"));
  }
  SECTION("but not when PPO has one response to each prompt") {
    run.add_critic();
    run.settings.rollout.samples_per_prompt = 1;
    REQUIRE(ending_of(run.train()) == "done");
    CHECK(run.warnings.empty());
  }
}

TEST_CASE("settings that could never run are refused by name") {
  const auto refuses = [](const char* key, const std::function<void(Run&)>& spoil) {
    Run run;
    spoil(run);
    CHECK_THROWS_AS(run.train(), InputError);
    CHECK_THROWS_WITH(run.train(), ContainsSubstring(key));
    CHECK(run.policy->snapshots.empty());
  };
  refuses("samples_per_prompt", [](Run& run) { run.settings.rollout.samples_per_prompt = 1; });
  refuses("prompts_per_step", [](Run& run) { run.settings.rollout.prompts_per_step = 0; });
  refuses("max_staleness", [](Run& run) { run.settings.rollout.max_staleness = -1; });
  refuses("minibatches", [](Run& run) { run.settings.algorithm.minibatches = 7; });
  refuses("needs a critic", [](Run& run) { run.settings.algorithm.advantage.name = "gae"; });
  refuses("critic_only_steps", [](Run& run) { run.settings.algorithm.critic_only_steps = 1; });
  refuses("unknown loss", [](Run& run) { run.settings.algorithm.loss.name = "pop"; });
  refuses("data.train", [](Run& run) { run.data.train = std::make_shared<Prompts>(0); });
  refuses("data.eval", [](Run& run) { run.add_evaluation(1, 0); });
}

}  // namespace
}  // namespace troupe::scripted
