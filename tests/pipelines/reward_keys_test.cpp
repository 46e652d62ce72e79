#include "pipelines/config/render.h"
#include "tests/pipelines/config_fixture.h"

namespace troupe::testing {
namespace {

const std::string listed = minimal_config + R"(reward:
  kind:
    - math
    - {kind: regex, name: format, weight: -0.5, pattern: '^a, b: [c]'}
    - {kind: length, target: 7}
    - {kind: model, path: ./judge, micro_batch_tokens: 9}
    - {kind: command, command: sh score.sh, files: lib, concurrency: 3, timeout_seconds: 0.5, retries: 0}
    - {kind: http, url: 'http://127.0.0.1:1/a', token_env: KEY, failure_reward: -1}
)";

TEST_CASE_METHOD(ConfigFixture, "a list of rewards is read, and read again from the resolved config") {
  const Config first = accept(listed);
  for (const Config& config : {first, accept(render_config(first))}) {
    const std::vector<RewardSettings>& parts = config.reward.parts;
    REQUIRE(parts.size() == 6);
    CHECK((parts[0].kind == "math" && parts[0].weight == 1.0));
    CHECK((parts[1].name == "format" && parts[1].weight == -0.5 && parts[1].pattern == "^a, b: [c]"));
    CHECK(parts[2].target == 7);
    CHECK((parts[3].path == folder / "judge" && parts[3].micro_batch_tokens == 9));
    CHECK((parts[4].command == Texts{"sh", "score.sh"} && parts[4].files == Texts{folder / "lib"}));
    CHECK(parts[4].folder == folder.path());
    CHECK((parts[4].concurrency == 3 && parts[4].timeout_seconds == 0.5 && parts[4].retries == 0));
    CHECK_FALSE(parts[4].failure_reward);
    CHECK((parts[5].url == "http://127.0.0.1:1/a" && parts[5].token_env == "KEY" && parts[5].failure_reward == -1.0));
  }
  CHECK(diagnostics.warnings().empty());
  CHECK(accept(listed, {"reward.kind=exact"}).reward.parts.empty());
  CHECK(accept(minimal_config + "reward: [math, length]").reward.parts.size() == 2);
}

TEST_CASE_METHOD(ConfigFixture, "a lone reward has the same keys") {
  const std::string command = minimal_config + "reward: {folder: sub, kind: command, command: [a b, c]}";
  const Config config = accept(render_config(accept(command)));
  CHECK(config.reward.command == Texts{"a b", "c"});
  CHECK(config.reward.folder == folder / "sub");
  CHECK(accept(minimal_config, {"reward.answer=strict"}).reward.answer == AnswerPlace::strict);

  rewards().add("mine", [](const RewardSettings&) { return nullptr; });
  CHECK(accept(minimal_config, {"reward={kind: mine, options: {a: {b: 1}}}"}).reward.options == Options{{"a.b", "1"}});
  CHECK(accept(minimal_config, {"reward.kind=[{kind: mine, options: {a: {b: 1}}}]"}).reward.parts[0].options ==
        Options{{"a.b", "1"}});
}

TEST_CASE_METHOD(ConfigFixture, "mistakes in a reward's keys are named") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"reward.kind=http", "reward.url: is required"},
      {"reward.kind=sum", "got 'sum'"},
      {"reward.kind=[]", "the list is empty"},
      {"reward.kind=[math, {weight: 2}]", "item 2: has no kind"},
      {"reward.kind=[{kind: math, wieght: 2}]", "item 1: wieght: unknown key; give weight"},
      {"reward.kind=[{kind: math, weight: much}]", "weight: got 'much'; give a number"},
      {"reward.kind=[{kind: math, target: 2}]", "target: would have no effect"},
      {"reward={kind: command, command: a | b}", "no shell"}};
  for (const auto& [setting, complaint] : cases)
    CHECK_THAT(mistakes(minimal_config, {setting}), ContainsSubstring(complaint));
  accept(listed, {"reward.retries=1"});
  CHECK_THAT(joined(diagnostics.warnings()), ContainsSubstring("reward.retries: has no effect"));
}

}  // namespace
}  // namespace troupe::testing
