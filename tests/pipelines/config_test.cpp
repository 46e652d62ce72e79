#include <cstdlib>

#include "engines/algorithms/loss_registry.h"
#include "pipelines/config/render.h"
#include "tests/pipelines/config_fixture.h"

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;

TEST_CASE_METHOD(ConfigFixture, "every mistake is reported at once, with its line, key and remedy") {
  const std::string report = mistakes(minimal_config + R"(rollout:
  temprature: 0.7
  max_new_tokens: many
  samples_per_prompt: 1
  steps: 5
policy:
  lr: -1
  lr: 1e-5
algorithm: {advantage: grop2}
)",
                                      {"eval.every=[1]", "seed"});
  CHECK_THAT(report,
             ContainsSubstring("run.yaml:5: rollout.temprature: unknown key; did you mean rollout.temperature?"));
  CHECK_THAT(report, ContainsSubstring("run.yaml:6: rollout.max_new_tokens: got 'many'; give a whole number from 1"));
  CHECK_THAT(report, ContainsSubstring("run.yaml:8: rollout.steps: unknown key; did you mean run.steps?"));
  CHECK_THAT(report, ContainsSubstring("run.yaml:11: policy.lr: is given twice, first on line 10"));
  CHECK_THAT(report,
             ContainsSubstring("run.yaml:12: algorithm.advantage: got 'grop2'; give command, dr_grpo, gae, grpo, "));
  CHECK_THAT(report, ContainsSubstring("command line: eval.every: got a list"));
  CHECK_THAT(report, ContainsSubstring("command line: seed: is not a setting; write key=value"));
  CHECK_THROWS_WITH(diagnostics.report(), ContainsSubstring("7 mistakes"));
}

TEST_CASE_METHOD(ConfigFixture, "impossible values and combinations are refused") {
  const std::vector<std::pair<Texts, std::string>> cases = {
      {{"rollout.samples_per_prompt=1"}, "rollout.samples_per_prompt: grpo compares"},
      {{"rollout.temperature=0"}, "rollout.temperature: training cannot explore"},
      {{"rollout.top_k=1"}, "rollout.top_k: 1 leaves no choice"},
      {{"rollout.top_p=0.9", "rollout.top_k=257"}, "give at most 256"},
      {{"rollout.top_p=0"}, "give a number above 0 up to 1"},
      {{"algorithm.minibatches=65"}, "only 64 responses"},
      {{"algorithm.critic_only_steps=1"}, "there is no critic"},
      {{"algorithm.dual_clip=0.5"}, "give a number above 1"},
      {{"algorithm.loss=value"}, "importance_sampling"},
      {{"algorithm.correction={kind: mask, cap: 1}"}, "algorithm.correction.cap: mask would drop"},
      {{"algorithm.correction.floor=1"}, "and below 1"},
      {{"algorithm.overlong.tokens=1025"}, "algorithm.overlong.tokens: is more than rollout.max_new_tokens"},
      {{"algorithm.kl.coef=-1"}, "algorithm.kl.coef: got '-1'"},
      {{"algorithm.advantage=rloo", "rollout.samples_per_prompt=1"}, "rollout.samples_per_prompt: rloo compares"},
      {{"policy.lr=nan"}, "policy.lr: got 'nan'"},
      {{"policy.lr=.inf"}, "policy.lr: got '.inf'"},
      {{"policy.lr=0,5"}, "policy.lr: got '0,5'"},
      {{"policy.betas=[0.9, 1]"}, "and below 1"},
      {{"run.steps=2.5"}, "give a whole number"},
      {{"run.steps=99999999999999999999"}, "give a whole number"},
      {{"rollout.max_new_tokens=4294967297"}, "to 2147483647"},
      {{"run.steps="}, "run.steps: got nothing"},
      {{"data.shuffle=maybe"}, "give true or false"},
      {{"rollout.stop=['']"}, "holds empty text"},
      {{"policy=5"}, "policy: is a section"},
      {{"data={system_prompt: {Answer: briefly}}"}, "data.system_prompt: got a map; give text"},
      {{"rollout.stop=[0-9]+"}, "rollout.stop="},
      {{"run.steps=,"}, "run.steps"},
      {{"colour.of.run=red"}, "the sections are: run, model"},
      {{"num_generations=4"}, "did you mean rollout.samples_per_prompt? docs/recipes.md"},
      {{"critic.learning_rate=1"}, "did you mean critic.lr?"},
      {{"run.device=gpu"}, "got 'gpu'; give cpu or cuda (did you mean cuda?), or auto"},
      {{"generator.quantization=int4"}, "give none or int8 (did you mean int8?)"},
      {{"polcy.lr=1"}, "did you mean policy.lr?"},
      {{"rollout.samples=4"}, "did you mean rollout.samples_per_prompt or eval.samples?"},
      {{"policy.momentum=1"}, "`policy` has: engine, options, workers"}};
  for (const auto& [overrides, expected] : cases)
    CHECK_THAT(mistakes(minimal_config, overrides), ContainsSubstring(expected));
  accept(minimal_config, {"algorithm.advantage=gae", "rollout.samples_per_prompt=1"});
}

TEST_CASE_METHOD(ConfigFixture, "what is required depends on the command") {
  const std::string report = mistakes("");
  for (const std::string key : {"run.dir", "model.path", "data.train"})
    CHECK_THAT(report, ContainsSubstring(key + ": is required"));

  read("model.path: a/b\ndata.eval: e.jsonl\nrollout.temperature: 0\n", {}, Purpose::evaluate);
  CHECK(diagnostics.mistakes().empty());
  read(minimal_config, {"data.eval=null"}, Purpose::evaluate);
  CHECK_THAT(joined(diagnostics.mistakes()), ContainsSubstring("data.eval: names no prompts"));
}

TEST_CASE_METHOD(ConfigFixture, "harmless variations read alike") {
  const std::string plain =
      minimal_config + "policy:\n  lr: 0.000002\nrollout:\n  stop: [\"é😀\"]\n  max_new_tokens: 1000\n";
  const std::string expected = render_config(accept(plain));
  const auto with_newline = [&](const std::string& newline) {
    std::string text;
    for (const char letter : plain) text += letter == '\n' ? newline : std::string(1, letter);
    return text;
  };
  const std::u16string wide = u"\ufeff" + std::u16string(minimal_config.begin(), minimal_config.end()) +
                              u"policy: {lr: 2e-6}\r\nrollout: {stop: é😀, max_new_tokens: 1e3}";
  std::string little;
  std::string big;
  for (const char16_t unit : wide) {
    little += {static_cast<char>(unit % 256), static_cast<char>(unit / 256)};
    big += {static_cast<char>(unit / 256), static_cast<char>(unit % 256)};
  }
  for (const std::string& variant :
       {"\xef\xbb\xbf" + plain, with_newline("\r\n"), with_newline("\r"), with_newline("  # note\n\t\n"), little, big,
        "---\n" + plain + "...\n", plain + "critic:\neval: {}\n",
        minimal_config + "policy.lr:\t2E-6\nrollout.stop: é😀\nrollout.max_new_tokens: '1_000'"}) {
    CHECK(render_config(accept(variant)) == expected);
  }
}

TEST_CASE_METHOD(ConfigFixture, "a file that is not YAML is refused by line") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"policy:\n\tlr: 1\n", "run.yaml:5: this line is indented with a tab"},
      {"policy:\n\u00a0\u00a0lr: 1\n", "run.yaml:5: this line is laid out with no-break spaces"},
      {"policy:\n  lr:\u00a01\n", "run.yaml:5: this line is laid out with no-break spaces"},
      {"```\n", "run.yaml:4: this line is a Markdown fence"},
      {"reward:\n  pattern: \"a\n", "a quote is still open"},
      {"reward:\n  pattern: \"\\d\"\n", "run.yaml:5: unknown escape character: d; put text with backslashes in single"},
      {"policy:\n  lr: 1\n   eps: 1\n", "run.yaml:6: not valid YAML"},
      {"# caf\xe9\n", "run.yaml:4: is not UTF-8"},
      {"---\npolicy: {lr: 1}\n", "run.yaml:5: more follows"},
      {"policy: &p {lr: *p}\n", "inside its own anchor"},
      {"policy: {lr: !env RATE}\n", "the tag !env"},
      {"rollout: {stop: !join [a, b]}\n", "the tag !join"},
      {"rollout: {stop: !!binary YQ==}\n", "the tag !!binary"},
      {"policy: {<<: 1}\n", "run.yaml:4: <<: merges maps only"},
      {"reward:\n  pattern: 'a'\n```\n", "run.yaml:6: this line is a Markdown fence"},
      {"policy: {lr: 1}\npolicy: {eps: 1}\n", "run.yaml:5: policy: is given twice"},
      {"policy: {lr: 1}\npolicy.lr: 2\n", "run.yaml:5: policy.lr: is given twice"},
      {"policy: " + std::string(100'000, '['), "nested more than 64 levels"}};
  for (const auto& [tail, expected] : cases) CHECK_THAT(mistakes(minimal_config + tail), ContainsSubstring(expected));
  CHECK_THAT(mistakes("- a\n"), ContainsSubstring("a config is a map"));
}

TEST_CASE_METHOD(ConfigFixture, "anchors and merges share settings") {
  const Config config =
      accept(minimal_config + "algorithm: {advantage: gae}\npolicy: &p {lr: 1, eps: 2}\ncritic: {lr: 3, <<: *p}\n");
  CHECK(config.rl.critic.optimizer.lr == 3);
  CHECK(config.rl.critic.optimizer.eps == 2);
}

TEST_CASE_METHOD(ConfigFixture, "a file builds on others, and each path starts from its own file") {
  fs::create_directories(folder / "shared/models/small");
  write_file(folder / "shared/base.yaml",
             "run: {dir: out, steps: 5, seed: 1, device: tpu}\nmodel: {path: models/small}\ndata: {train: t.jsonl, "
             "eval: {a: a.jsonl}}\n");
  write_file(folder / "shared/more.yaml", "run: {seed: 2, steps: 6}\n");
  const std::string child = "run: {steps: 7, device: cpu}\nextends: [shared/base.yaml, shared/more.yaml]\n";

  const Config config = accept(child, {"run.dir=here/", "data.eval.b=builtin:x"});
  CHECK(config.rl.steps == 7);
  CHECK(config.rl.seed == 2);
  CHECK(config.run_dir == fs::current_path() / "here");
  CHECK(config.model_path == folder / "shared/models/small");
  CHECK(config.train_data.at("").path == DataSource{folder / "shared/t.jsonl"});
  CHECK(config.eval_data == DataSources{{"a", {folder / "shared/a.jsonl"}}, {"b", {"builtin:x"}}});
  CHECK(accept(child, {"data.eval=null"}).eval_data.empty());
  CHECK(accept(child, {"model.path=owner/name"}).model_path == "owner/name");
  CHECK(accept(child, {"model.path=owner/name@refs/pr/3"}).model_path == "owner/name@refs/pr/3");

  CHECK_THAT(mistakes("extends: shared/base.yaml\n"), ContainsSubstring("base.yaml:1: run.device"));
  CHECK_THAT(mistakes("\nextends: gone.yaml\n"),
             ContainsSubstring("run.yaml:2: extends: ") && ContainsSubstring("gone.yaml"));
  write_file(folder / "loop.yaml", "extends: run.yaml\n");
  CHECK_THAT(mistakes("extends: loop.yaml\n"), ContainsSubstring("cycle") && ContainsSubstring("loop.yaml -> "));
}

TEST_CASE_METHOD(ConfigFixture, "paths expand the home folder and variables") {
  ::setenv("HOME", "/home/ada", 1);
  ::setenv("TROUPE_TEST_SCRATCH", "/scratch", 1);
  const Config config = accept(minimal_config, {"run.dir=${TROUPE_TEST_SCRATCH}/$${kept}", "data.train=~/rows.jsonl"});
  CHECK(config.run_dir == "/scratch/${kept}");
  CHECK(config.train_data.at("").path == DataSource{"/home/ada/rows.jsonl"});
  CHECK(accept(render_config(config)).run_dir == config.run_dir);
  CHECK_THAT(mistakes(minimal_config, {"run.dir=${TROUPE_TEST_UNSET}/a"}),
             ContainsSubstring("TROUPE_TEST_UNSET is not set"));
}

TEST_CASE_METHOD(ConfigFixture, "evaluation samples as training does, at its own temperature") {
  const Config config = accept(minimal_config, {"rollout={top_p: 0.9, max_new_tokens: 7, stop: [a], temperature: 2}"});
  CHECK(config.rl.rollout.sampling.top_k == 256);
  CHECK(config.rl.eval.max_new_tokens == 7);
  CHECK(config.rl.eval.sampling.stop == Texts{"a"});
  CHECK(config.rl.eval.sampling.temperature == 0);
}

TEST_CASE_METHOD(ConfigFixture, "a setting draws a warning exactly when it can have no effect") {
  const std::vector<std::pair<Texts, std::string>> cases = {
      {{"critic.lr=1e-5"}, "algorithm.advantage=gae"},
      {{"algorithm.gamma=0.9"}, "algorithm.advantage=gae"},
      {{"algorithm.gamma=0.9", "algorithm.advantage=rloo"}, "algorithm.advantage=reinforce_pp"},
      {{"algorithm.lambda=0.9", "algorithm.advantage=reinforce_pp"}, "algorithm.advantage=gae"},
      {{"algorithm.clip_high=0.28"}, "algorithm.minibatches=2"},
      {{"algorithm.clip_high=0.28", "algorithm.loss=gspo"}, "algorithm.minibatches=2"},
      {{"algorithm.clip_low=0.1", "algorithm={loss: importance_sampling, epochs: 2}"}, "algorithm.loss=cispo"},
      {{"algorithm.dual_clip=3", "algorithm={loss: cispo, epochs: 2}"}, "algorithm.loss=ppo"},
      {{"algorithm.correction.floor=0.5"}, "algorithm.correction.kind=mask"},
      {{"algorithm.correction.max_staleness=2"}, "rollout.max_staleness=3"},
      {{"algorithm.kl.in=reward"}, "algorithm.kl.coef=0.1"},
      {{"algorithm.kl.estimator=k2"}, "algorithm.kl.coef=0.1"},
      {{"algorithm.overlong.factor=2"}, "algorithm.overlong.tokens=1024"},
      {{"critic.value_clip=1", "algorithm.advantage=gae"}, "algorithm.epochs=2"},
      {{"rollout.kv_on_update=recompute", "rollout.max_staleness=0"}, "rollout.max_staleness=1"},
      {{"algorithm.correction.cap=3", "algorithm.correction.kind=none"}, "algorithm.correction.kind=token"},
      {{"data.system_prompt=Hi", "data.chat_template=false"}, "data.chat_template=true"},
      {{"reward.target=5"}, "reward.kind=length"},
      {{"eval.every=5"}, "data.eval=e.jsonl"},
      {{"eval.samples=4", "data.eval=e.jsonl"}, "eval.temperature=1"}};
  for (auto [overrides, cure] : cases) {
    accept(minimal_config, overrides);
    CHECK_THAT(joined(diagnostics.warnings()),
               ContainsSubstring(overrides[0].substr(0, overrides[0].find('=')) + ": has no effect"));
    overrides.push_back(cure);
    accept(minimal_config, overrides);
    CAPTURE(diagnostics.warnings());
    CHECK(diagnostics.warnings().empty());
  }
  for (const std::string role : {"generator", "policy", "critic"}) {
    accept(minimal_config, {role + ".options.a=1", "algorithm.advantage=gae"});
    CHECK_THAT(joined(diagnostics.warnings()), ContainsSubstring("the built-in engines take no options"));
  }
}

TEST_CASE_METHOD(ConfigFixture, "k1 in the loss draws a warning") {
  accept(minimal_config, {"algorithm.kl={coef: 0.1, estimator: k1}"});
  CHECK_THAT(joined(diagnostics.warnings()), ContainsSubstring("algorithm.kl.estimator: k1's gradient"));
  accept(minimal_config, {"algorithm.kl={coef: 0.1, estimator: k1, in: reward}"});
  CHECK(diagnostics.warnings().empty());
}

TEST_CASE_METHOD(ConfigFixture, "a registered estimator or loss may read any key, and may refuse its options") {
  advantage_estimators().add("users", [](const AdvantageSettings&) { return advantage_estimators().make("grpo", {}); });
  losses().add("users", [](const LossSettings& settings) {
    if (settings.options.contains("wrong")) throw InputError("has no option 'wrong'");
    return losses().make("ppo", settings);
  });
  for (const char* setting : {"algorithm={advantage: users, gamma: 0.9, lambda: 0.9, options: {a: 1}}",
                              "algorithm={loss: users, clip_low: 0.1, dual_clip: 3, options: {a: 1}}"}) {
    accept(minimal_config, {setting});
    CHECK(joined(diagnostics.warnings()).empty());
  }
  CHECK_THAT(mistakes(minimal_config, {"algorithm={loss: users, options: {wrong: 1}}"}),
             ContainsSubstring("algorithm.options: has no option 'wrong'"));
  accept(minimal_config, {"algorithm.options.a=1"});
  CHECK_THAT(joined(diagnostics.warnings()), ContainsSubstring("algorithm.options: has no effect"));
}

TEST_CASE_METHOD(ConfigFixture, "the resolved config reads back the same, with no new warning") {
  for (const Texts& overrides : std::vector<Texts>{
           {},
           {"algorithm.kl={coef: 0.1, in: reward}", "algorithm.correction={kind: mask, max_staleness: 1}"},
           {"critic.lr=1", "data.eval={a: x.jsonl, b: y.jsonl}"},
           {"algorithm.advantage=gae", "algorithm.epochs=2", "rollout.top_p=0.3", "policy.lr=1.2345678901234e-7"},
           {R"(rollout.stop=["\n\n", "null", "\" # \\", "\e\u2028"])", "data.system_prompt='null'"}}) {
    const Config config = accept(minimal_config, overrides);
    const std::size_t warnings = diagnostics.warnings().size();
    const Config again = accept(render_config(config));
    CHECK(render_config(again) == render_config(config));
    CHECK(again.rl.rollout.sampling.stop == config.rl.rollout.sampling.stop);
    CHECK(again.rl.policy.optimizer.lr == config.rl.policy.optimizer.lr);
    CHECK(diagnostics.warnings().size() == warnings);
  }
}

}  // namespace
}  // namespace troupe::testing
