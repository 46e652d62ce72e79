#include <catch2/generators/catch_generators.hpp>

#include <map>

#include "tests/helpers/program.h"

namespace troupe::testing {
namespace {

const std::string calculator_config = source_dir() / "configs/calculator.yaml";
const std::string example_config = source_dir() / "examples/environments/guess_the_digit.yaml";

TEST_CASE_METHOD(ProgramFixture, "the tiny model learns to use the calculator, and is lost without it") {
  succeed(
      {"train", calculator_config, "run.dir=run", "run.deterministic=true", "run.steps=70", "run.log_samples=none"});
  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  CHECK(metrics.front().at("episode/used_calculator").get<double>() < 0.3);
  CHECK(metrics.back().at("eval/episode/used_calculator").get<double>() > 0.95);
  CHECK(metrics.back().at("eval/accuracy").get<double>() > 0.75);

  const auto accuracy = [&](const std::string& turns) {
    const Result result =
        succeed({"eval", calculator_config, "model.path=run/model", "environment.max_turns=" + turns});
    return Json::parse(result.out).at("eval/accuracy").get<double>();
  };
  CHECK(accuracy("2") == metrics.back().at("eval/accuracy").get<double>());
  CHECK(accuracy("1") < 0.2);
}

TEST_CASE_METHOD(ProgramFixture, "the Python example is checked and trained, in one process or several") {
  const std::string launcher = GENERATE("cluster.launcher=inline", "cluster.launcher=local");
  CHECK_THAT(succeed({"check", example_config, "run.dir=run", launcher}).out,
             ContainsSubstring("environment: command gives the turn"));
  const Result result = succeed({"train", example_config, "run.dir=run", "run.steps=3", "run.log_samples=tokens",
                                 "environment.concurrency=4", launcher});
  CHECK_THAT(result.err, !ContainsSubstring("has no effect"));
  double turns = 0;
  for (const Json& sample : rows("run/samples.jsonl")) {
    const auto taken = sample.at("metrics").at("episode/turns").get<double>();
    turns = std::max(turns, taken);
    const auto mask = sample.at("mask").get<std::vector<int>>();
    CHECK(static_cast<double>(std::ranges::count(mask, 0)) == taken - 1);
    CHECK((sample.at("reward").get<double>() > 0) == (sample.at("verdict") == "correct"));
  }
  CHECK(turns == 4);
}

TEST_CASE_METHOD(ProgramFixture, "an environment that cannot be made is refused before the run starts") {
  const std::map<std::string, std::string> cases = {
      {"{kind: command}", "environment.command: names no program"},
      {"{kind: command, command: [sh, gone.sh]}", "gone.sh"},
      {"{kind: calculator, options: {style: x}}", "environment.options: the calculator has no style"},
      {"{kind: calculator, observations: messages}", "environment.observations: the model has no chat template"}};
  for (const auto& [section, text] : cases) {
    const Result result = troupe(tiny({"environment=" + section}));
    CHECK(result.status == 2);
    CHECK_THAT(result.err, ContainsSubstring(text));
  }
}

TEST_CASE_METHOD(ProgramFixture, "a row's columns reach the environment, and its failures reach the user") {
  write_file(folder / "rows.jsonl", R"({"prompt": "1", "spec": {"pay": 4}})"
                                    "\n"
                                    R"({"prompt": "2", "spec": {}})");
  write_file(folder / "env.py", R"(import troupe_environment
class Env:
    def __init__(self, spec): self.spec = spec
    def step(self, action): return {"reward": self.spec["pay"], "done": True}
troupe_environment.serve(Env)
)");
  Texts settings = {"run.steps=1", "data={train: rows.jsonl, eval: null}",
                    "rollout={prompts_per_step: 2, samples_per_prompt: 2}",
                    "environment={kind: command, command: [python3, env.py], retries: 0}"};
  const Result failed = troupe(tiny(settings));
  CHECK(failed.status == 1);
  CHECK_THAT(failed.err, ContainsSubstring("the environment failed") && ContainsSubstring("row 1") &&
                             ContainsSubstring("KeyError: 'pay'") && ContainsSubstring("environment.failure_reward"));

  settings.insert(settings.end(), {"environment.failure_reward=-1", "run.dir=lenient"});
  CHECK_THAT(succeed(tiny(settings)).err, ContainsSubstring("could not be scored: 2 so far"));
  for (const Json& sample : rows("lenient/samples.jsonl")) {
    CHECK(sample.at("reward") == (sample.at("row") == 0 ? 4 : -1));
    CHECK(sample.contains("error") == (sample.at("row") == 1));
  }
}

TEST_CASE_METHOD(ProgramFixture, "an episode abstains for a last reward of None, or for a failure if told to") {
  write_file(folder / "env.py", R"(import troupe_environment
class Env:
    def __init__(self, sample): self.sample = sample
    def step(self, action): return {"reward": [3, None][self.sample], "done": True}
troupe_environment.serve(Env)
)");
  const auto rewards_with = [&](const std::string& choice) {
    succeed(tiny({"run={steps: 1, dir: run" + choice + "}", "data.eval=null",
                  "rollout={prompts_per_step: 1, samples_per_prompt: 3}",
                  "environment={kind: command, command: python3 env.py, retries: 0, failure_reward: " + choice + "}"}));
    Json rewards;
    for (const Json& sample : rows("run" + choice + "/samples.jsonl")) rewards.push_back(sample.at("reward"));
    return rewards;
  };
  CHECK(rewards_with("abstain") == Json{3, nullptr, nullptr});
  CHECK(rewards_with("-1") == Json{3, -1, -1});
}

}  // namespace
}  // namespace troupe::testing
