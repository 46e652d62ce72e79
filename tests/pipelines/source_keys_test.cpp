#include "pipelines/config/render.h"
#include "pipelines/config/sources.h"
#include "tests/pipelines/config_fixture.h"

namespace troupe::testing {
namespace {

constexpr const char* two_sources = R"(
run: {dir: out}
model: {path: builtin:tiny}
data:
  train:
    math: {path: /math.jsonl, weight: 2, prompt_key: question, chat_template_kwargs: {a.b: 1, c: {d: 2}}}
    code: {path: [/a.jsonl, /b.jsonl], reward: {kind: command, command: python3 tests.py, retries: 7}}
    plain: /plain.jsonl
  label_key: answer
  prompt_template: "Q: {{ q }}"
  eval: {math: /m.jsonl, code: /c.jsonl}
reward: {kind: math}
)";

TEST_CASE_METHOD(ConfigFixture,
                 "a named source follows the data and reward sections, except where it has its own keys") {
  const Config config =
      accept(two_sources, {"data.train.plain.reward=exact", "data.train.plain.system_prompt=[a] # b"});
  CHECK(config.train_data.at("math").weight == 2);
  CHECK(config.train_data.at("plain").path == DataSource{"/plain.jsonl"});
  CHECK(data_settings_of(config, "math").prompt_key == "question");
  CHECK(data_settings_of(config, "math").label_key == "answer");
  CHECK_FALSE(data_settings_of(config, "math").prompt_template);
  CHECK(data_settings_of(config, "code").prompt_template == "Q: {{ q }}");
  CHECK(data_settings_of(config, "plain").system_prompt == "[a] # b");
  CHECK(reward_of(config, "math").kind == "math");
  CHECK(reward_of(config, "plain").kind == "exact");
  CHECK(reward_of(config, "code").retries == 7);

  const std::string rendered = render_config(config);
  CHECK(render_config(accept(rendered)) == rendered);
}

TEST_CASE_METHOD(ConfigFixture, "only the source's keys that the command line set are remembered") {
  const std::string remembered =
      render_overrides(accept(two_sources, {"data.train.math.weight=5", "data.train.plain=null",
                                            "data.train.code.reward=null", "data.eval.code=null"}));
  CHECK_THAT(remembered, ContainsSubstring("data.train.math.weight") && !ContainsSubstring("math.jsonl"));
  write_file(folder / "base.yaml", two_sources);
  const Config again = accept("extends: base.yaml\n" + remembered);
  CHECK(again.train_data.at("math").weight == 5);
  CHECK_FALSE(again.train_data.contains("plain"));
  CHECK_FALSE(again.train_data.at("code").has_reward());
  CHECK(again.eval_data.size() == 1);
}

TEST_CASE_METHOD(ConfigFixture, "a source's mistakes are named by their whole key") {
  const std::vector<std::pair<Texts, std::string>> cases{
      {{"data.train.math.wieght=2"}, "data.train.math.wieght: unknown key; give weight"},
      {{"data.train.math.weight=0"}, "data.train.math.weight"},
      {{"data.train.new.weight=1"}, "data.train.new.path: is required"},
      {{"data.train.math.reward=regex"}, "data.train.math.reward.pattern: is required"},
      {{"data.train.code.reward.pattern=a"}, "data.train.code.reward.pattern: would have no effect"},
      {{"data.train.math.chosen_key=a"}, "data.train.math.chosen_key: would have no effect"},
      {{"data.train.math={chat_template: false, system_prompt: a}"},
       "data.train.math.system_prompt: would have no effect"},
      {{"data.train={path: a.jsonl}"}, "name the source first"},
      {{"run.kind=sft"}, "data.train.math.weight: would have no effect"}};
  for (const auto& [overrides, expected] : cases)
    CHECK_THAT(mistakes(two_sources, overrides), ContainsSubstring(expected));
}

TEST_CASE_METHOD(ConfigFixture, "beside a source's own reward, no other source gets one that nobody named") {
  const std::string own = "data.train={a: {path: /a, reward: exact}}";
  CHECK_THAT(mistakes(minimal_config, {own, "data.train.b=/b"}), ContainsSubstring("data.train.b: has no reward"));
  CHECK_THAT(mistakes(minimal_config, {own, "data.eval=/b"}), ContainsSubstring("data.eval: has no reward"));
  const Config taught = accept(minimal_config, {own, "data.train.b=/b", "run.kind=distill", "teacher.path=/t"});
  CHECK(taught.rl.rewards("a"));
  CHECK_FALSE(taught.rl.rewards("b"));
}

TEST_CASE_METHOD(ConfigFixture, "of run.steps and run.epochs, the later one counts, also once they are written out") {
  const Config by_epochs = accept(minimal_config, {"run.steps=7", "run.epochs=2"});
  CHECK(accept(render_config(by_epochs)).epochs == 2);
  CHECK_THAT(render_overrides(by_epochs), !ContainsSubstring("run.steps"));
  const Config by_steps = accept(render_config(accept(minimal_config, {"run.epochs=2", "run.steps=7"})));
  CHECK_FALSE(by_steps.epochs);
  CHECK(by_steps.rl.steps == 7);
}

TEST_CASE_METHOD(ConfigFixture, "a distillation has a reward only if it names one, on its nodes too") {
  const Texts distill{"run.kind=distill", "teacher.path=builtin:tiny", "rollout.samples_per_prompt=1"};
  const Config alone = accept(minimal_config, distill);
  CHECK_FALSE(alone.has_reward());
  CHECK_FALSE(accept(render_config(alone)).has_reward());
  CHECK_THAT(mistakes(minimal_config + "reward: {kind: math}\n", distill), ContainsSubstring("samples_per_prompt"));
  CHECK(accept(minimal_config + "reward: {kind: math}\nteacher: {reward_coef: 0}\n", distill).has_reward());
  CHECK_THAT(mistakes(minimal_config, {"run.kind=distill"}), ContainsSubstring("teacher.path: is required"));
}

}  // namespace
}  // namespace troupe::testing
