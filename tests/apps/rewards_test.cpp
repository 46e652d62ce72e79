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
}

}  // namespace
}  // namespace troupe::testing
