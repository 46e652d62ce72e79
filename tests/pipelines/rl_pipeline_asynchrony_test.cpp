#include <catch2/catch_test_macros.hpp>

#include <set>
#include <tuple>

#include "tests/helpers/scripted_run.h"

namespace troupe::scripted {
namespace {

void check_staleness(const Run& run) {
  const std::int64_t bound = run.settings.rollout.max_staleness;
  for (const Run::Step& step : run.steps) {
    std::int64_t stalest = 0;
    for (const TrainedSample& sample : step.samples) {
      REQUIRE(std::ranges::is_sorted(sample.response.versions));
      REQUIRE(sample.response.versions.back() < step.number);
      stalest = std::max(stalest, step.number - 1 - sample.response.versions.front());
    }
    REQUIRE(stalest <= bound);
    REQUIRE(step.metrics.at("offpolicy/staleness_max") == static_cast<double>(stalest));
  }
  for (const auto& [request, held, pinned] : run.generator->submitted) {
    if (!pinned) REQUIRE(held >= std::max<Version>(0, request.priority - 1 - bound));
  }
}

void check_each_prompt_once_an_epoch(const Run& run) {
  const RolloutSettings& rollout = run.settings.rollout;
  std::set<std::tuple<std::int64_t, std::int64_t, std::int64_t>> seen;
  std::map<std::int64_t, std::int64_t> per_epoch;
  for (const Run::Step& step : run.steps) {
    REQUIRE(std::ssize(step.samples) == rollout.prompts_per_step * rollout.samples_per_prompt);
    for (const TrainedSample& sample : step.samples) {
      REQUIRE(seen.emplace(sample.epoch, sample.row, sample.sample).second);
      REQUIRE(sample.score.answer == std::to_string(sample.row));
      ++per_epoch[sample.epoch];
    }
  }
  const auto rows = static_cast<std::int64_t>(run.data.train->size());
  const std::int64_t groups = run.settings.steps * rollout.prompts_per_step;
  for (std::int64_t epoch = 0; epoch < groups / rows; ++epoch) {
    REQUIRE(per_epoch[epoch] == rows * rollout.samples_per_prompt);
  }
  // Whatever was issued was trained: nothing was dropped, and nothing was sampled for a step after the last.
  REQUIRE(std::ranges::count(run.generator->submitted, false, &Generator::Submission::pinned) == groups);
}

TEST_CASE("under random delays no token is too stale and each prompt is trained once an epoch") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const auto pick = [seed](std::uint64_t what, std::uint64_t count) {
      return static_cast<std::int64_t>(random_bits({seed, what}) % count);
    };
    Run run;
    run.settings.seed = seed;
    run.settings.steps = 8;
    run.settings.rollout.max_staleness = pick(1, 4);
    run.settings.rollout.prompts_per_step = 1 + pick(2, 4);
    run.settings.algorithm.minibatches = 1 + pick(3, 2);
    run.data.train = std::make_shared<Prompts>(1 + pick(4, 9));
    if (pick(5, 3) == 0) run.add_critic();
    if (pick(6, 2) == 0) run.add_evaluation(3);
    run.add_delays(seed);

    const TrainResult outcome = run.train();
    REQUIRE(ending_of(outcome) == "done");
    REQUIRE(outcome.step == 8);
    REQUIRE(updates_of(outcome.weights) == 8 * run.settings.algorithm.minibatches);
    REQUIRE(numbers_of(run.steps) == std::vector<std::int64_t>{1, 2, 3, 4, 5, 6, 7, 8});
    check_staleness(run);
    check_each_prompt_once_an_epoch(run);
  }
}

TEST_CASE("every tiny configuration makes progress") {
  for (const int rows : {1, 2, 5}) {
    for (const int prompts : {1, 3}) {
      for (const int staleness : {0, 1, 7}) {
        for (const int steps : {0, 1, 3}) {
          for (const bool ppo : {false, true}) {
            CAPTURE(rows, prompts, staleness, steps, ppo);
            Run run;
            run.settings.steps = steps;
            run.settings.rollout = {.prompts_per_step = prompts, .samples_per_prompt = ppo ? 1 : 2};
            run.settings.rollout.max_staleness = staleness;
            run.data.train = std::make_shared<Prompts>(rows);
            run.generator->groups_per_step = 1;
            run.add_evaluation(1, 1);
            if (ppo) run.add_critic();
            REQUIRE(ending_of(run.train()) == "done");
            REQUIRE(std::ssize(run.rows) == steps + 1);
            check_staleness(run);
            check_each_prompt_once_an_epoch(run);
          }
        }
      }
    }
  }
}

TEST_CASE("a generator slower than the trainer yields responses that span versions") {
  Run run;
  run.settings.steps = 2;
  run.settings.shuffle = false;
  run.settings.rollout.prompts_per_step = 1;
  std::atomic<bool> second_group_began = false;
  // Row 1 belongs to step 2. It begins under version 0, and cannot end before version 1 is installed.
  run.generator->length = [&](Token row, std::uint64_t) {
    if (row == 1) second_group_began = true;
    return row == 0 ? 1 : 4;
  };
  run.generator->yields = [&] { return second_group_began && run.generator->finished > 0 && run.generator->held < 1; };
  run.hook = [&](const std::string& call) {
    if (call == "policy/step") wait_until([&] { return second_group_began.load(); });
  };
  REQUIRE(ending_of(run.train()) == "done");

  CHECK(run.steps[0].metrics.at("offpolicy/partial_fraction") == 0.0);
  CHECK(run.steps[1].metrics.at("offpolicy/partial_fraction") == 1.0);
  const Response& response = run.steps[1].samples[0].response;
  CHECK(response.versions == std::vector<Version>{0, 1, 1, 1});
  CHECK(run.policy->updates[1].batches[0].groups[0].responses[0].tokens == response.tokens);
  CHECK(run.reward->groups == 2);
}

TEST_CASE("slow prompts are trained as often as fast ones") {
  Run run;
  run.settings.steps = 10;
  run.settings.rollout.prompts_per_step = 4;
  run.data.train = std::make_shared<Prompts>(20);
  run.generator->length = [](Token row, std::uint64_t) { return row % 10 == 0 ? 40 : 2; };
  REQUIRE(ending_of(run.train()) == "done");

  int slow = 0;
  for (const Run::Step& step : run.steps) {
    for (const TrainedSample& sample : step.samples) slow += sample.response.tokens.size() == 40 ? 1 : 0;
  }
  CHECK(slow == 10 * 4 * 2 / 10);
  check_staleness(run);
}

TEST_CASE("a stalled trainer stops the generator at the staleness bound") {
  Run run;
  run.settings.steps = 30;
  constexpr int allowed = 3 * 3;
  int sampled_during_stall = 0;
  run.hook = [&](const std::string& call) {
    if (call != "policy/step" || run.completed > 0) return;
    wait_until([&] { return run.reward->groups >= allowed; });
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    sampled_during_stall = run.generator->finished;
  };
  REQUIRE(ending_of(run.train()) == "done");
  CHECK(sampled_during_stall == allowed);
  CHECK(run.generator->most_groups <= allowed);
  CHECK(run.steps[2].metrics.at("offpolicy/staleness_max") == 2.0);
}

TEST_CASE("old versions are freed") {
  Run run;
  run.settings.steps = 30;
  run.settings.rollout.max_staleness = 0;
  const TrainResult outcome = run.train();
  REQUIRE(ending_of(outcome) == "done");
  CHECK(run.policy->most_live_snapshots == 2);  // The newest, and the one being made.
  run.generator.reset();
  CHECK(run.policy->live_snapshots() == 1);
}

TEST_CASE("siblings, rows and epochs draw from different streams, and a rerun repeats them") {
  const auto seeds_of = [](std::uint64_t seed, std::int64_t staleness) {
    Run run;
    run.settings.seed = seed;
    run.settings.rollout.max_staleness = staleness;
    run.data.train = std::make_shared<Prompts>(2);
    run.add_evaluation(0, 2);
    run.add_delays(staleness);
    REQUIRE(ending_of(run.train()) == "done");
    std::set<std::pair<Token, std::uint64_t>> by_row;
    std::set<std::uint64_t> distinct;
    for (const Generator::Submission& submission : run.generator->submitted) {
      for (const Draw& draw : submission.request.draws) {
        by_row.emplace(submission.request.prompt[0], draw.seed);
        distinct.insert(draw.seed);
      }
    }
    CHECK(distinct.size() == (6 * 3 * 2) + 2);  // Both evaluations use the same two.
    return by_row;
  };
  CHECK(seeds_of(1, 0) == seeds_of(1, 2));
  CHECK(seeds_of(1, 0) != seeds_of(2, 0));
}

}  // namespace
}  // namespace troupe::scripted
