#include <catch2/generators/catch_generators.hpp>

#include "tests/helpers/program.h"

namespace troupe::testing {
namespace {

TEST_CASE_METHOD(ProgramFixture, "grade gives each line its verdict, and names a broken one") {
  const std::string input = R"({"response": "\\boxed{\\frac12}", "label": 0.5}
{"response": "#### 9007199254740992", "label": 9007199254740993}
{"prompt": "<think>", "response": "#### 5", "label": "5"}
{"response": "#### 5", "label": null}
)";
  const std::vector<Json> lines = parse_lines(succeed({"grade"}, input).out);
  REQUIRE(lines.size() == 4);
  CHECK(lines[0] == Json{{"correct", true}, {"answer", "\\frac12"}, {"verdict", "correct"}});
  CHECK(lines[1]["verdict"] == "wrong");
  CHECK(lines[2] == Json{{"correct", false}, {"answer", nullptr}, {"verdict", "no_answer"}});
  CHECK(lines[3]["verdict"] == "unreadable_label");
  CHECK_THAT(succeed({"grade", "--answer", "strict"}, R"({"response": "#### 5 #### 6", "label": 5})").out,
             ContainsSubstring("true"));

  const Result broken = troupe({"grade"}, input + R"({"label": 1})");
  CHECK(broken.status == 2);
  CHECK_THAT(broken.err, ContainsSubstring("line 5: has no key \"response\""));
}

TEST_CASE_METHOD(ProgramFixture, "a reward that fails is caught by check, and ends a run unless it is counted") {
  write_file(folder / "score.sh", "echo 'no such table' >&2; exit 1");
  const std::string reward = "reward={kind: command, command: sh score.sh, retries: 0}";
  const Result checked = troupe({"check", tiny_config, reward});
  CHECK(checked.status == 2);
  CHECK_THAT(checked.err, ContainsSubstring("fails on the first row") && ContainsSubstring("no such table"));

  const Result ended = troupe(tiny({reward, "data.eval=null"}));
  CHECK(ended.status == 1);
  CHECK_THAT(ended.err, ContainsSubstring("no such table"));

  succeed(tiny({reward, "data.eval=null", "reward.failure_reward=-1", "run.steps=1", "run.dir=counted"}));
  const Json step = rows("counted/metrics.jsonl").back();
  CHECK((step["reward/mean"] == -1.0 && step["verdict/grader_error"] == 64));

  const Result hopeless = troupe(tiny({reward, "data.eval=null", "reward.failure_reward=abstain", "run.dir=hopeless"}));
  CHECK(hopeless.status == 1);
  CHECK_THAT(hopeless.err, ContainsSubstring("5 steps in a row with nothing to learn from"));
}

TEST_CASE_METHOD(ProgramFixture, "check shows a reward's traceback once, and does not mention a failure reward") {
  const std::string source = GENERATE("raise KeyError('oops')", "def score(response): raise KeyError('oops')");
  write_file(folder / "score.py", "import troupe_reward\n" + source + "\ntroupe_reward.serve(score)\n");
  const Result checked = troupe({"check", tiny_config, "reward={kind: command, command: python3 score.py}"});
  CHECK(checked.status == 2);
  CHECK_THAT(checked.err, ContainsSubstring("KeyError: 'oops'") && !ContainsSubstring("failure_reward"));
  CHECK(checked.err.find("Traceback") == checked.err.rfind("Traceback"));
}

TEST_CASE_METHOD(ProgramFixture, "a reward in namespaces of its own finds the Python helpers") {
  const std::string isolate = "unshare --map-root-user --net --pid --fork --mount-proc";
  if (Process(folder.path(), {"--version"}, isolate + " true").finish().status != 0) SKIP("this needs user namespaces");
  write_file(folder / "score.py", "import troupe_reward\ntroupe_reward.serve(lambda response: 7)\n");
  succeed(tiny({"reward.kind=command", "reward.command=" + isolate + " python3 score.py", "run.steps=1"}));
  CHECK(rows("run/metrics.jsonl").back().at("reward/mean") == 7);
}

TEST_CASE_METHOD(ProgramFixture, "a row that lacks a column which a script names is refused before step 1") {
  write_file(folder / "first.jsonl", R"({"prompt": "1", "level": 1})");
  write_file(folder / "second.jsonl", R"({"prompt": "2"})");
  write_file(folder / "score.py", "import troupe_reward\ntroupe_reward.serve(lambda response, level: level)\n");
  write_file(folder / "env.py", "import troupe_environment\ntroupe_environment.serve(lambda level: None)\n");
  const std::string script = GENERATE("reward={kind: command, command: python3 score.py}",
                                      "environment={kind: command, command: python3 env.py}");
  const Result result = troupe(tiny({script, "data={train: [first.jsonl, second.jsonl], eval: null}"}));
  CHECK(result.status == 2);
  CHECK_THAT(result.err, ContainsSubstring("second.jsonl") && ContainsSubstring("level"));
}

TEST_CASE_METHOD(ProgramFixture, "responses, groups and whole steps may abstain, across a checkpoint") {
  write_file(folder / "score.py", R"(import troupe_reward
def score(responses, step, label):
    return [None if step == 2 or i == 0 or label == "1" else {"reward": i, "pred": "p"} for i in range(len(responses))]
troupe_reward.serve(score)
)");
  write_file(folder / "rows.jsonl", "{\"prompt\": \"0\", \"label\": \"0\"}\n{\"prompt\": \"1\", \"label\": \"1\"}\n");
  Texts settings = {"reward={kind: command, command: python3 score.py}",
                    "data={train: rows.jsonl, eval: null}",
                    "rollout={prompts_per_step: 2, samples_per_prompt: 3}",
                    "run.dir=run",
                    GENERATE("algorithm.advantage=grpo", "algorithm={advantage: gae, minibatches: 4}"),
                    "run.steps=2"};
  succeed(tiny(settings));
  settings.back() = "run.steps=3";
  settings.emplace_back("--resume");
  succeed(tiny(settings));

  const std::vector<Json> steps = rows("run/metrics.jsonl");
  REQUIRE(steps.size() == 3);
  for (const Json& step : {steps[0], steps[2]})
    CHECK((step.at("reward/abstained") == 4 && step.at("reward/mean") == 1.5));
  CHECK(
      (steps[1].at("reward/abstained") == 6 && !steps[1].contains("reward/mean") && !steps[1].contains("policy/loss")));
  for (const Json& sample : rows("run/samples.jsonl")) {
    const bool abstained = sample.at("step") == 2 || sample.at("sample") == 0 || sample.at("label") == "1";
    CHECK(sample.at("reward") == (abstained ? Json() : sample.at("sample")));
    CHECK(sample.value("texts", Json()) == (abstained ? Json() : Json{{"pred", "p"}}));
  }
}

TEST_CASE_METHOD(ProgramFixture, "dynamic sampling judges a group by the responses that have a reward") {
  write_file(folder / "score.py", R"(import troupe_reward
troupe_reward.serve(lambda responses, label: {"0": [None, 1, 1], "1": [None] * 3, "2": [None, 1, 3]}[label])
)");
  write_file(folder / "rows.csv", "prompt,label\n5,0\n6,1\n7,2\n");
  succeed(
      tiny({"reward={kind: command, command: python3 score.py}", "data={train: rows.csv, eval: null, shuffle: false}",
            "rollout={prompts_per_step: 1, samples_per_prompt: 3, filter_uniform: true}", "run={dir: run, steps: 1}"}));
  const Json step = rows("run/metrics.jsonl").at(0);
  CHECK((step.at("groups/filtered") == 2 && step.at("groups/filtered_abstained") == 1));
  CHECK((step.at("groups/filtered_reward") == 1.0 && step.at("reward/mean") == 2.0));
}

}  // namespace
}  // namespace troupe::testing
