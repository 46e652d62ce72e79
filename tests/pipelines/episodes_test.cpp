#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/helpers/scripted_environment.h"
#include "tests/pipelines/simulated_run.h"

namespace troupe::simulated {
namespace {

using Catch::Matchers::ContainsSubstring;

struct EpisodeFolder {
  EpisodeFolder() {
    folder.settings.rollout.max_new_tokens = 100;
    folder.settings.checkpoint_every = 2;
    folder.settings.environment = {.kind = "scripted"};
  }

  Folder& ready() {
    folder.data.episodes = tools.rules(folder.settings.environment);
    return folder;
  }

  scripted::Tools tools;
  Folder folder;
};

TEST_CASE("episodes span versions and faults, and a deterministic run depends on neither timing nor concurrency") {
  int spanning = 0;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    std::set<int> weights;
    for (std::uint64_t timing = 0; timing < 3; ++timing) {
      EpisodeFolder run;
      RlSettings& settings = run.folder.settings;
      settings.seed = seed;
      settings.deterministic = seed % 2 == 0;
      settings.rollout.filter_uniform = seed % 3 == 0;
      settings.rollout.sampling.top_k = static_cast<std::int32_t>(seed / 4 % 2);
      settings.environment.concurrency = 1 + (7 * timing);
      run.tools.saves = seed / 2 % 2 == 0;
      run.folder.add_evaluation(4);
      settings.eval.max_new_tokens = 100;
      weights.insert(run_through_faults(run.ready(), random_bits({seed, timing}), {}, /*pace=*/8));
      check_history(run.folder);
      CHECK(run.folder.rows.at(8).at("eval/episode/turns") == 3.0);
      for (const TrainedSample& sample : run.folder.steps.back()) {
        REQUIRE(std::ranges::count(sample.mask, 0) == 2);
        REQUIRE(sample.score.reward == 3.0 * static_cast<double>(1 + sample.sample));
        spanning += sample.response.versions.front() < sample.response.versions.back() ? 1 : 0;
      }
    }
    if (seed % 2 == 0) REQUIRE(weights.size() == 1);
  }
  CHECK(spanning > 10);
}

TEST_CASE_METHOD(EpisodeFolder, "a stop loses no token of an environment that saves, and others start again") {
  tools.saves = GENERATE(true, false);
  Launch first(ready(), 1);
  first.run_to_step(2);
  first.run_until([&] { return tools.half_played() >= 4; });
  first.frozen = {"environment"};
  first.run_until_idle();
  CHECK_THAT(first.driver.status().activity, ContainsSubstring("the environment (unanswered calls: "));
  REQUIRE(first.steer({.action = Action::stop}).accepted);
  first.run_to_end();

  Launch second(folder, 2);
  second.run_to_end();
  double trained = 0;
  for (const auto& [step, row] : folder.rows) trained += row.at("tokens/trained");
  CHECK((first.sampled_tokens + second.sampled_tokens == std::lround(trained)) == tools.saves);
  check_history(folder);
}

TEST_CASE_METHOD(EpisodeFolder, "an episode whose environment fails starts again, a bounded number of times") {
  int steps = 0;
  SECTION("once") {
    tools.on_step = [&](const EpisodeStart&) {
      if (++steps == 2) throw std::runtime_error("the tool broke");
    };
    Launch(ready(), 0).run_to_end();
    CHECK(folder.rows.at(1).at("episode/restarts") == 1.0);
    CHECK_THAT(folder.warnings.at(0), ContainsSubstring("started again") && ContainsSubstring("the tool broke"));
    check_history(folder);
  }
  SECTION("always") {
    tools.on_step = [&](const EpisodeStart& start) {
      if (start.sample == 1) throw std::runtime_error("the tool broke");
    };
    CHECK_THROWS_WITH(Launch(ready(), 0).run_to_end(), ContainsSubstring("attempt 3 of 3: the tool broke"));

    folder.settings.environment.failure_reward = -1.0;
    Launch(ready(), 0).run_to_end();
    const Score& score = folder.steps.at(0).at(1).score;
    CHECK(score.reward == -1.0);
    CHECK(score.error == "the tool broke");
    CHECK(folder.rows.at(1).at("verdict/grader_error") == 3.0);
    CHECK(folder.warnings.size() < 10);
  }
}

TEST_CASE_METHOD(EpisodeFolder, "each episode is trained on the prompt that its environment opened with") {
  tools.opening = [](const EpisodeStart& start) {
    return R"([{"role": "user", "content": ")" + std::to_string(start.sample) + "\"}]";
  };
  Launch launch(ready(), 0);
  launch.run_to_end();
  for (const TrainedSample& sample : folder.steps.at(0)) {
    CHECK(sample.prompt_ids == std::vector{static_cast<Token>(sample.sample)});
  }
  CHECK(launch.trained_prompts == std::set<std::vector<Token>>{{0}, {1}});
}

}  // namespace
}  // namespace troupe::simulated
