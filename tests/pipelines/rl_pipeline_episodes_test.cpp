#include <catch2/catch_test_macros.hpp>

#include "tests/helpers/scripted_environment.h"
#include "tests/helpers/scripted_run.h"

namespace troupe::scripted {
namespace {

TEST_CASE("a slow tool blocks only its own episode, and the end of the run interrupts it") {
  Tools tools;
  Run run;
  run.settings.shuffle = false;
  run.settings.environment = {.kind = "scripted", .concurrency = 2};
  run.data.episodes = Tools::rules(run.settings.environment);
  std::atomic<int> other_steps = 0;
  tools.on_step = [&](const EpisodeStart& start) {
    if (start.label == "0" && start.sample == 0) wait_until([] { return false; });
    // The 17 other episodes of the three steps that may start, of three turns each.
    if (++other_steps == 17 * 3) run.stop.request_stop();
  };
  CHECK(ending_of(run.train()) == "stopped");
  CHECK(other_steps == 17 * 3);
}

TEST_CASE("the reward's score of the last turn is added only on request") {
  for (const bool use_reward : {false, true}) {
    const Tools tools;
    Run run;
    run.settings.environment = {.kind = "scripted", .use_reward = use_reward};
    run.data.episodes = Tools::rules(run.settings.environment);
    run.reward->judge = [](const std::string&, const std::string& response) {
      return Score{.reward = 10.0, .metrics = {{"plus", response.find('+') != std::string::npos ? 1.0 : 0.0}}};
    };
    REQUIRE(ending_of(run.train()) == "done");
    const Metrics& metrics = run.steps.at(0).metrics;
    CHECK(metrics.at("reward/mean") == (use_reward ? 14.5 : 4.5));
    CHECK(metrics.at("episode/turns") == 3.0);
    CHECK((use_reward ? metrics.at("reward/plus") : run.reward->groups.load()) == 0.0);
  }
}

}  // namespace
}  // namespace troupe::scripted
