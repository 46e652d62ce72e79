#include <catch2/generators/catch_generators.hpp>

#include <csignal>
#include <map>

#include "tests/helpers/locations.h"
#include "tests/helpers/program.h"

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;

double mean_of_last(const std::vector<Json>& rows, const std::string& name, std::size_t count) {
  double sum = 0.0;
  for (std::size_t i = rows.size() - count; i < rows.size(); ++i) sum += rows.at(i).at(name).get<double>();
  return sum / static_cast<double>(count);
}

TEST_CASE_METHOD(ProgramFixture, "a finished run that is resumed prints its scores again") {
  const Result first = succeed(tiny({"run.steps=2"}));
  CHECK_THAT(first.out, ContainsSubstring("after step 2"));
  CHECK(succeed(tiny({"run.steps=2", "--resume"})).out == first.out);
}

TEST_CASE_METHOD(ProgramFixture, "check tells a server's config that it lacks its kind") {
  write_file(folder / "serve.yaml", "run: {dir: run}\nmodel: {path: 'builtin:tiny'}\nserve: {port: 0}\n");
  CHECK_THAT(troupe({"check", "serve.yaml"}).err, ContainsSubstring("a server needs run.kind: serve"));
}

TEST_CASE_METHOD(ProgramFixture, "a run leaves its folder, and its resolved config trains again") {
  const Result result = succeed(tiny({"run.steps=3", "eval.every=2"}));
  CHECK_THAT(result.out,
             ContainsSubstring(" before, ") && ContainsSubstring("after step 3") && ContainsSubstring("run/model"));
  CHECK_THAT(result.err, ContainsSubstring("step 3/3  reward ") && ContainsSubstring("tokens/s"));
  CHECK_THAT(read_file(folder / "run/logs/troupe.log"), ContainsSubstring("saving the model"));

  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  REQUIRE(metrics.size() == 3);
  for (int step = 1; step <= 3; ++step) {
    const Json& row = metrics[step - 1];
    CHECK(row["step"] == step);
    CHECK(row.contains("eval/initial_reward") == (step == 1));
    CHECK(row.contains("eval/reward") == (step > 1));
    for (const char* name :
         {"reward/mean", "response/length_mean", "tokens/trained", "policy/loss", "policy/grad_norm", "policy/entropy",
          "policy/clip_fraction", "offpolicy/logprob_gap", "offpolicy/ess", "offpolicy/staleness_max",
          "offpolicy/partial_fraction", "time/step", "time/trainer_idle", "time/generator_idle", "time/weight_sync"}) {
      CHECK(row.at(name).is_number());
    }
  }
  CHECK_THAT(succeed({"train", "run/config.yaml", "run.dir=again"}).err, !ContainsSubstring("warning"));
  CHECK(rows("again/metrics.jsonl").size() == 3);
}

TEST_CASE_METHOD(ProgramFixture, "every shipped config runs for two steps on the tiny model") {
  // The tiny model's 16 tokens cannot spell other tasks' prompts.
  write_file(folder / "rows.jsonl", R"({"prompt": "1+1=", "label": "2"})");
  int configs = 0;
  for (const auto& file : fs::directory_iterator(source_dir() / "configs")) {
    if (file.path().filename() == "serve.yaml") continue;  // It takes no steps of its own; tests/tinker serves it.
    if (file.is_directory()) continue;                     // tests/runs/cluster has the recipes.
    INFO(file.path());
    const std::string run = "run" + std::to_string(++configs);
    const Result result = succeed({"train", file.path(), "run.dir=" + run, "run.steps=2", "model.path=builtin:tiny",
                                   "data.train=rows.jsonl", "data.eval=rows.jsonl", "data.system_prompt=null"});
    CHECK_THAT(result.err, !ContainsSubstring("has no effect"));
    CHECK(rows(run + "/metrics.jsonl").size() == 2);
  }
  CHECK(configs >= 2);
}

TEST_CASE_METHOD(ProgramFixture, "without staleness, generator and trainer log-probabilities agree") {
  const std::string sampling = GENERATE("temperature: 1", "temperature: 0.3", "temperature: 1.7, top_k: 5",
                                        "temperature: 0.7, top_p: 0.8", "top_k: 8, top_p: 0.9");
  INFO(sampling);
  succeed(
      tiny({"run.steps=6", "reward.kind=length", "rollout={max_staleness: 0, max_new_tokens: 24, " + sampling + "}"}));
  for (const Json& row : rows("run/metrics.jsonl")) {
    CHECK(row["offpolicy/logprob_gap"].get<double>() < 1e-4);
    CHECK(row["offpolicy/staleness_max"] == 0);
  }
  CHECK(mean_of_last(rows("run/metrics.jsonl"), "policy/grad_norm", 6) > 0);
}

TEST_CASE_METHOD(ProgramFixture, "no token is staler than the bound, and each prompt is trained once an epoch") {
  std::string data;
  for (int row = 0; row < 7; ++row) data += Json{{"prompt", std::to_string(row % 3)}}.dump() + "\n";
  write_file(folder / "rows.jsonl", data);
  const std::string kv = GENERATE("keep", "recompute");
  succeed(tiny({"run.steps=21", "run.log_samples=tokens", "data.train=rows.jsonl", "reward.kind=length",
                "generator.max_batch=5",
                "rollout={prompts_per_step: 3, samples_per_prompt: 4, max_new_tokens: 40, max_staleness: 2}",
                "rollout.kv_on_update=" + kv}));

  std::map<std::tuple<int, int, int>, int> trained;
  for (const Json& sample : rows("run/samples.jsonl")) {
    ++trained[{sample["epoch"], sample["row"], sample["sample"]}];
    for (const char* name : {"logprobs", "versions", "advantages", "mask"})
      REQUIRE(sample[name].size() == sample["response_ids"].size());
    for (const int version : sample["versions"]) {
      const int staleness = sample["step"].get<int>() - 1 - version;
      REQUIRE((staleness >= 0 && staleness <= 2));
    }
  }
  std::map<std::tuple<int, int, int>, int> expected;
  for (int i = 0; i < 21 * 3 * 4; ++i) expected[{i / 28, i / 4 % 7, i % 4}] = 1;
  CHECK(trained == expected);
}

TEST_CASE_METHOD(ProgramFixture, "the evaluations in a run equal troupe eval on the same weights") {
  succeed(tiny({"run.steps=15", "eval={samples: 20, temperature: 1}"}));
  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  const Json before = Json::parse(succeed({"eval", "run/config.yaml"}).out);
  const Json after = Json::parse(succeed({"eval", "run/config.yaml", "model.path=run/model"}).out);
  CHECK(before.at("eval/reward") == metrics.front().at("eval/initial_reward"));
  CHECK(after != before);
  for (const auto& [name, value] : after.items()) CHECK(value == metrics.back().at(name));
}

TEST_CASE_METHOD(ProgramFixture, "GRPO and PPO learn the tiny task") {
  const std::string advantage = GENERATE("grpo", "gae");
  INFO(advantage);
  Texts overrides = {"run.steps=400", "algorithm.advantage=" + advantage};
  if (advantage == "gae") overrides.emplace_back("critic.lr=1e-3");
  succeed(tiny(overrides));
  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  CHECK(metrics.front()["reward/mean"].get<double>() < 0.3);
  CHECK(mean_of_last(metrics, "reward/mean", 10) > 0.6);
}

TEST_CASE_METHOD(ProgramFixture, "the critic learns the value of a response's first token") {
  succeed(tiny({"run.steps=300", "algorithm={advantage: gae, critic_only_steps: 300}", "critic.lr=1e-3",
                "rollout={samples_per_prompt: 16, max_new_tokens: 4, ignore_eos: true}",
                "reward={kind: regex, pattern: '^(.)'}"}));
  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  CHECK(mean_of_last(metrics, "response/length_mean", 10) == 4);
  CHECK(mean_of_last(metrics, "critic/explained_variance", 20) > 0.3);
}

TEST_CASE_METHOD(ProgramFixture, "a signal stops the run and saves the newest version") {
  Process process(folder.path(), tiny({"run.steps=1000000"}));
  const fs::path metrics = folder / "run/metrics.jsonl";
  wait_until([&] { return fs::exists(metrics) && !fs::is_empty(metrics); });
  process.signal(GENERATE(SIGINT, SIGTERM));
  const Result result = process.finish();
  CHECK(result.status == 75);
  CHECK_THAT(result.out, ContainsSubstring("model of step " + rows("run/metrics.jsonl").back()["step"].dump() + ":"));
  succeed({"eval", "run/config.yaml", "model.path=run/model"});
}

TEST_CASE_METHOD(ProgramFixture, "a signal before the first step leaves nothing behind") {
  // No score ever comes, so no update begins. A stop would wait for an update.
  Process process(folder.path(), tiny({"reward={kind: command, command: [sleep, '600'], timeout_seconds: 600}"}));
  wait_until([&] { return fs::exists(folder / "run/metrics.jsonl"); });
  process.signal(SIGINT);
  CHECK(process.finish().status == 128 + SIGINT);
  CHECK_FALSE(fs::exists(folder / "run"));
}

TEST_CASE_METHOD(ProgramFixture, "a full disk fails the run, with whole lines and the model saved") {
  // In blocks of 512 bytes: room for the model, but not for many samples.
  const Result result =
      Process(folder.path(), tiny({"run.steps=1000000", "run.log_samples=tokens"}), "ulimit -f 1000").finish();
  CHECK(result.status == 1);
  CHECK_THAT(result.err, ContainsSubstring("samples.jsonl: cannot be written"));
  CHECK(rows("run/samples.jsonl").size() % 64 == 0);
  succeed({"eval", "run/config.yaml", "model.path=run/model"});
}

}  // namespace
}  // namespace troupe::testing
