#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <bit>
#include <cmath>
#include <limits>

#include "engines/support/error.h"
#include "messages/stored_tensors.h"
#include "tests/pipelines/simulated_run.h"

namespace troupe::simulated {
namespace {

using Catch::Matchers::ContainsSubstring;

/// Half of the groups of two get equal rewards.
double coin(const std::string& response) {
  return response.back() % 2;
}

void choose_settings(Folder& folder, std::uint64_t seed) {
  const auto pick = [seed](std::uint64_t what, std::uint64_t count) {
    return static_cast<std::int64_t>(random_bits({seed, what}) % count);
  };
  RlSettings& settings = folder.settings;
  settings.seed = seed;
  settings.checkpoint_every = pick(0, 4);
  settings.rollout.max_staleness = pick(1, 4);
  settings.rollout.prompts_per_step = 1 + pick(2, 4);
  settings.rollout.sampling.top_k = static_cast<std::int32_t>(pick(8, 2));
  settings.algorithm.minibatches = 1 + pick(3, 2);
  folder.data.train = std::make_shared<scripted::Prompts>(1 + pick(4, 9));
  folder.has_critic = pick(5, 3) == 0;
  if (folder.has_critic) settings.algorithm.advantage.name = "gae";
  if (pick(6, 2) == 0) folder.add_evaluation(2);
  settings.rollout.filter_uniform = pick(7, 2) == 0;
  settings.rollout.max_filtered = 100;
  folder.reward = coin;
}

TEST_CASE("through stops, failures and kills, each step is reported once and each prompt is used once an epoch") {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Folder folder;
    choose_settings(folder, seed);
    run_through_faults(folder, seed);
    check_history(folder);
    if (!folder.data.eval.empty()) REQUIRE(folder.rows.at(8).contains("eval/reward"));
  }
}

TEST_CASE("the steps, the staleness bound and the mode may change at each resume") {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Folder folder;
    choose_settings(folder, seed);
    int changes = 0;
    // The trainer refuses any token outside the bound.
    run_through_faults(folder, seed, [&](std::uint64_t choice) {
      folder.settings.steps = ++changes == 8 ? 12 : static_cast<std::int64_t>(choice % 12);
      folder.settings.rollout.max_staleness = static_cast<std::int64_t>(choice / 12 % 4);
      folder.settings.deterministic = choice / 48 % 2 == 0;
    });
    check_history(folder);
  }
}

TEST_CASE("a deterministic run spans versions, and depends neither on timing nor on faults") {
  int spanning = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    std::set<int> weights;
    for (std::uint64_t timing = 0; timing < 3; ++timing) {
      Folder folder;
      choose_settings(folder, seed);
      folder.settings.deterministic = true;
      if (timing == 0) {
        Launch launch(folder, seed);
        launch.run_to_end();
        weights.insert(scripted::updates_of(launch.driver.weights()));
      } else {
        weights.insert(run_through_faults(folder, random_bits({seed, timing})));
      }
      check_history(folder);
      for (const TrainedSample& sample : folder.steps.back()) {
        spanning += sample.response.versions.front() < sample.response.versions.back() ? 1 : 0;
      }
    }
    REQUIRE(weights.size() == 1);
  }
  CHECK(spanning > 100);
}

TEST_CASE("a deterministic run samples while the trainer is busy") {
  Folder folder;
  folder.settings.deterministic = true;
  Launch launch(folder, 0);
  launch.run_to_step(3);
  launch.frozen = {"policy"};
  const std::int64_t before = launch.sampled_tokens;
  launch.run_until_idle();
  CHECK(launch.sampled_tokens > before);
  CHECK(launch.driver.status().activity == "waiting for the policy to train step 4");
}

TEST_CASE("a stop keeps every sampled token, whoever is stuck") {
  const std::string stuck = GENERATE("generator", "reward", "broadcaster");
  Folder folder;
  Launch first(folder, GENERATE(1, 2, 3));
  first.run_to_step(2);
  first.frozen = {stuck};
  first.run_until_idle();
  CHECK_THAT(first.driver.status().activity,
             ContainsSubstring(" of step ") &&
                 ContainsSubstring(stuck == "reward" ? "from the reward" : "from the generator"));
  CHECK_THAT(first.steer({.action = Action::stop}).text, ContainsSubstring("will save step"));
  CHECK(first.steer({.action = Action::stop}).accepted);
  first.run_to_end();
  CHECK(first.driver.stopped());
  CHECK(first.announced == "stopping");

  Launch second(folder, 5);
  second.run_to_end();
  double trained = 0;
  for (const auto& [step, row] : folder.rows) trained += row.at("tokens/trained");
  CHECK(first.sampled_tokens + second.sampled_tokens == std::lround(trained));
}

TEST_CASE("a deterministic run saves its last step, whenever its generator fails") {
  const bool reward_fails_too = GENERATE(false, true);
  for (std::uint64_t moment = 0; moment < 150; ++moment) {
    CAPTURE(moment, reward_fails_too);
    Folder folder;
    folder.settings.deterministic = true;
    Launch launch(folder, moment);
    launch.run_to_step(1);
    std::uint64_t events = moment;
    launch.run_until([&] { return events-- == 0; });
    if (launch.done()) continue;
    launch.frozen = {"generator"};
    REQUIRE(launch.driver.save_after(launch, {.role = role::generator}));
    if (reward_fails_too) REQUIRE(launch.driver.save_after(launch, {.role = role::reward}));
    launch.run_to_end();
    REQUIRE(folder.checkpoints.back().step == std::ssize(folder.steps));
  }
}

TEST_CASE("a stop before the first step saves nothing") {
  Folder folder;
  Launch launch(folder, 0);
  for (int events = GENERATE(0, 1, 5); events > 0; --events) launch.act();
  CHECK_THAT(launch.steer({.action = Action::stop}).text, ContainsSubstring("nothing new to save"));
  launch.run_to_end();
  CHECK(launch.driver.stopped());
  CHECK(folder.checkpoints.empty());
}

TEST_CASE("training goes on during a save, and the evaluation that it lacks is run again") {
  Folder folder;
  folder.settings.checkpoint_every = 4;
  folder.add_evaluation(4);
  Launch first(folder, 0);
  first.frozen = {"saver"};
  first.run_until_idle();
  CHECK(first.driver.weights().version == 8);
  first.frozen = {};
  first.run_until([&] { return !folder.checkpoints.empty(); });

  folder.settings.steps = 4;
  folder.evaluations.clear();
  for (int again = 0; again < 2; ++again) Launch(folder, 1).run_to_end();
  CHECK(folder.evaluations == std::vector<std::int64_t>{4});
  CHECK(folder.rows.at(4).contains("policy/loss"));
  CHECK(folder.checkpoints.size() == 2);
}

TEST_CASE("a paused run takes commands, and a steered learning rate outlives it") {
  Folder folder;
  folder.add_evaluation(0);
  Launch launch(folder, 0);
  launch.run_to_step(1);
  CHECK_FALSE(launch.steer({.action = Action::resume}).accepted);
  CHECK(launch.steer({.action = Action::evaluate}).text == "version 2 will be evaluated");
  CHECK(launch.steer({.action = Action::pause}).text == "the run will pause before step 3");
  CHECK_FALSE(launch.steer({.action = Action::pause}).accepted);
  launch.run_until_idle();
  CHECK(launch.announced == "paused");
  CHECK(launch.driver.status().activity == "paused after step 2");
  CHECK(folder.rows.at(2).contains("eval/reward"));
  CHECK_FALSE(launch.steer({.action = Action::evaluate}).accepted);

  for (const double lr : {-1.0, std::nan("")}) CHECK_FALSE(launch.steer({.action = Action::set_lr, .lr = lr}).accepted);
  CHECK(launch.steer({.action = Action::set_lr, .lr = 0.25}).accepted);
  for (const char* name : {".hidden", "a/b", "a b"}) {
    CHECK_FALSE(launch.steer({.action = Action::checkpoint, .name = name}).accepted);
  }
  CHECK(launch.steer({.action = Action::checkpoint, .name = "best-1.0_a"}).text ==
        "step 2 will be saved as best-1.0_a");
  launch.run_until_idle();
  CHECK(folder.checkpoints.at(0).name == "best-1.0_a");
  CHECK(launch.steer({.action = Action::resume}).accepted);
  CHECK(launch.announced == "running");
  launch.run_to_step(3);
  CHECK(folder.rows.at(3).at("policy/lr") == 0.25);

  const double configured = GENERATE(1.0e-6, 0.5);
  folder.settings.policy.optimizer.lr = configured;
  Launch(folder, 1).run_to_end();
  CHECK(folder.rows.at(8).at("policy/lr") == (configured == 0.5 ? 0.5 : 0.25));
}

TEST_CASE("weights that are not finite are never saved") {
  Folder folder;
  Launch launch(folder, 0);
  launch.broken_weights = std::make_shared<StoredTensors>(
      std::map<std::string, TensorData>{{"updates", {.shape = {1}, .values = {std::nanf("")}}}});
  CHECK_THROWS_WITH(launch.run_to_end(), ContainsSubstring("not finite"));
  CHECK(folder.checkpoints.empty());
}

TEST_CASE("filtering ends with counts and a cause when every group is uniform") {
  Folder folder;
  folder.settings.deterministic = GENERATE(false, true);
  folder.settings.rollout.filter_uniform = true;
  folder.settings.rollout.max_filtered = 2;
  folder.reward = [](const std::string&) { return 0.0; };
  CHECK_THROWS_WITH(Launch(folder, 0).run_to_end(), ContainsSubstring("step 1 has filtered") &&
                                                        ContainsSubstring("(0 on average), and kept 0 of the 3"));
}

TEST_CASE("a schedule goes on where it was after a resume") {
  Folder folder;
  folder.settings.policy = {.optimizer = {.lr = 1.0}, .schedule = {.decay = Decay::cosine, .warmup_steps = 2}};
  folder.settings.checkpoint_every = 1;
  run_through_faults(folder, 3);
  for (const auto& [step, row] : folder.rows) {
    if (step > 0) CHECK(row.at("policy/lr") == folder.settings.policy.schedule.factor(step, 8));
  }
  CHECK(folder.rows.at(8).at("policy/lr") < folder.rows.at(3).at("policy/lr"));
}

TEST_CASE("samples name the row of the data file when rows were skipped") {
  struct EveryOther final : PromptSource {
    [[nodiscard]] std::size_t size() const override { return 5; }
    [[nodiscard]] Prompt at(std::size_t index) const override { return scripted::Prompts(10).at(2 * index); }
  };
  Folder folder;
  folder.data.train = std::make_shared<EveryOther>();
  Launch(folder, 0).run_to_end();
  for (const TrainedSample& sample : folder.steps.at(0)) CHECK(std::to_string(sample.row) == sample.label);
}

TEST_CASE("the loop's state keeps every bit, and damage or another order of prompts is a clear error") {
  const RlSettings settings{.rollout = {.prompts_per_step = 1, .samples_per_prompt = 1}};
  const std::vector<float> logprobs{-0.0F, -1e-44F, -0.1F, -std::numeric_limits<float>::infinity()};
  const Response response{.tokens = {1, 2, 3, 4}, .logprobs = logprobs, .versions = {0, 0, 1, 1}};
  LoopState state{.health = {1, 2, 3}, .shell = {.waiting_row = Metrics{{"loss", std::nan("")}, {"gap", 0.1 + 0.2}}}};
  state.rollouts.ledger = {.next_position = 2, .issued_steps = 2, .trained_steps = 1};
  state.rollouts.ledger.untrained[1].ticket = {.position = 1, .step = 2};
  state.rollouts.work[1].responses = {response};
  const std::string text = write_loop_state(state, settings, 9);

  const LoopState read = read_loop_state(text, 1, settings, 9);
  const auto bits = [](float value) { return std::bit_cast<std::uint32_t>(value); };
  CHECK(std::ranges::equal(read.rollouts.work.at(1).responses.at(0).logprobs, logprobs, {}, bits, bits));
  CHECK(std::isnan(read.shell.waiting_row->at("loss")));
  CHECK(read.shell.waiting_row->at("gap") == 0.1 + 0.2);
  CHECK(read.health.flat == 3);

  const auto changed = [&](const std::string& from, const std::string& to) {
    return std::string(text).replace(text.find(from), from.size(), to);
  };
  for (const std::string& damaged :
       {text.substr(0, 99), std::string("[]"), changed("[1,2,3,4]", "[1]"), changed("\"issued\"", "\"scored\""),
        changed("\"position\":1", "\"position\":7")}) {
    CHECK_THROWS_WITH(read_loop_state(damaged, 1, settings, 9), ContainsSubstring("step 1 is damaged"));
  }
  CHECK_THROWS_WITH(read_loop_state(changed("\"format\":1", "\"format\":2"), 1, settings, 9),
                    ContainsSubstring("format 2"));
  CHECK_THROWS_WITH(read_loop_state(text, 1, settings, 8), ContainsSubstring("data.train"));
}

}  // namespace
}  // namespace troupe::simulated
