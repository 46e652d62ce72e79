#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <limits>
#include <mutex>
#include <set>

#include "engines/support/error.h"
#include "tests/helpers/scripted_run.h"

namespace troupe::scripted {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

auto engine_calls() {
  return Catch::Generators::values<std::string>(
      {"generator/install", "generator/submit", "generator/step", "reward/score", "policy/forward", "policy/accumulate",
       "policy/step", "policy/snapshot", "critic/forward", "critic/accumulate", "critic/step"});
}

void use_every_call(Run& run) {
  run.settings.steps = 20;
  run.settings.algorithm.epochs = 2;
  run.add_critic();
  run.add_evaluation(2);
}

void check_nothing_is_lost_or_left(Run& run, const TrainResult& outcome) {
  CHECK(outcome.step == run.completed);
  CHECK(outcome.weights.version == outcome.step);
  CHECK(updates_of(outcome.weights) == 2 * outcome.step);
  std::vector<std::int64_t> rows = numbers_of(run.rows);
  std::erase(rows, 0);
  CHECK(rows == numbers_of(run.steps));
  CHECK(run.generator.use_count() == 1);
  CHECK(run.reward.use_count() == 1);
  CHECK(run.policy.use_count() == 1);
  CHECK(run.critic.use_count() == 1);
}

TEST_CASE("an engine's exception ends the run with its role, its cause and the last whole version") {
  const std::string failing = GENERATE(engine_calls());
  CAPTURE(failing);
  Run run;
  use_every_call(run);
  run.hook = [&](const std::string& call) {
    if (call == failing && run.completed >= 2) throw std::runtime_error("out of memory");
  };
  const TrainResult outcome = run.train();
  CHECK(ending_of(outcome) == failing.substr(0, failing.find('/')) + ": out of memory");
  CHECK(outcome.step >= 2);
  check_nothing_is_lost_or_left(run, outcome);
}

TEST_CASE("a stop interrupts any engine call") {
  const std::string endless = GENERATE(engine_calls());
  CAPTURE(endless);
  Run run;
  use_every_call(run);
  std::atomic<bool> interrupted = false;
  run.hook = [&](const std::string& call) {
    if (call != endless || run.completed < 2) return;
    run.stop.request_stop();
    try {
      wait_until([] { return false; });
    } catch (const Interrupted&) {
      interrupted = true;
      throw;
    }
  };
  const TrainResult outcome = run.train();
  CHECK(ending_of(outcome) == "stopped");
  CHECK(interrupted);
  check_nothing_is_lost_or_left(run, outcome);
}

TEST_CASE("a run that ends before it has the starting weights returns none") {
  Run run;
  run.stop.request_stop();
  run.hook = [](const std::string&) { wait_until([] { return false; }); };
  const TrainResult outcome = run.train();
  CHECK(ending_of(outcome) == "stopped");
  CHECK(outcome.step == 0);
  CHECK(outcome.weights.tensors == nullptr);
  CHECK(run.rows.empty());
}

TEST_CASE("an observer's exception fails the run, and the weights survive") {
  const std::string failing = GENERATE("observer/step", "observer/evaluation", "observer/row");
  Run run;
  use_every_call(run);
  run.hook = [&](const std::string& call) {
    if (call == failing && run.completed >= 2) throw std::runtime_error("the disk is full");
  };
  const TrainResult outcome = run.train();
  CHECK(ending_of(outcome) == "controller: the disk is full");
  CHECK(updates_of(outcome.weights) == 2 * outcome.step);
}

TEST_CASE("an engine that breaks its contract is named") {
  Run run;
  SECTION("a token from outside the staleness bound") {
    run.generator->version_error = GENERATE(-3, 1);
    CHECK_THAT(ending_of(run.train()), StartsWith("generator") && ContainsSubstring("staleness bound"));
  }
  SECTION("a prompt that can never finish") {
    run.hook = [](const std::string& call) {
      if (call == "generator/submit") throw InputError("the prompt is too long");
    };
    CHECK(ending_of(run.train()) == "generator: the prompt is too long");
  }
  SECTION("a reward that is not a number") {
    run.reward->judge = [](const std::string&, const std::string&) {
      return Score{.reward = std::numeric_limits<double>::quiet_NaN()};
    };
    CHECK_THAT(ending_of(run.train()), StartsWith("reward") && ContainsSubstring("not finite"));
  }
  CHECK(run.policy->updates.empty());
}

TEST_CASE("a step that is not finite is counted, and publishes the weights as they were") {
  Run run;
  run.settings.steps = 12;
  run.settings.rollout.max_staleness = 0;
  run.policy->is_finite = [](std::size_t update) { return update % 4 == 0; };
  const TrainResult outcome = run.train();
  REQUIRE(ending_of(outcome) == "done");
  CHECK(run.steps[0].metrics.at("policy/skipped") == 0.0);
  CHECK(run.steps[1].metrics.at("policy/skipped") == 1.0);
  CHECK(run.steps[2].samples[0].response.versions[0] == 2);
  CHECK(run.steps[2].samples[0].response.tokens[0] == 1);
  CHECK(run.policy->snapshots.size() == 4);
  CHECK(run.warnings.size() == 9);
}

TEST_CASE("a streak of steps that are not finite stops the run") {
  const std::string role = GENERATE("policy", "critic");
  Run run;
  run.settings.steps = 100;
  run.add_critic();
  (role == "policy" ? run.policy : run.critic)->is_finite = [](std::size_t update) { return update < 2; };
  const TrainResult outcome = run.train();
  CHECK_THAT(ending_of(outcome), StartsWith(role) && ContainsSubstring("5 steps in a row"));
  CHECK(outcome.step == 7);
  CHECK(run.rows.size() == 7);
}

TEST_CASE("each engine is called from one thread of its own") {
  Run run;
  use_every_call(run);
  std::mutex mutex;
  std::set<std::pair<char, std::thread::id>> uses;
  std::set<std::thread::id> threads;
  run.hook = [&](const std::string& call) {
    if (call.starts_with("observer")) return;
    const std::scoped_lock lock(mutex);
    uses.emplace(call[0], std::this_thread::get_id());
    threads.insert(std::this_thread::get_id());
  };
  REQUIRE(ending_of(run.train()) == "done");
  CHECK(uses.size() == 4);
  CHECK(threads.size() == 4);
}

}  // namespace
}  // namespace troupe::scripted
