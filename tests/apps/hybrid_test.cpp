#include <catch2/generators/catch_generators.hpp>

#include "tests/helpers/program.h"
#include "tests/helpers/saved_model.h"

// Whole runs of the families that have a recurrent state or experts.
namespace troupe::testing {
namespace {

TEST_CASE_METHOD(ProgramFixture, "a hybrid and a mixture each learn the tiny task") {
  const std::string family = GENERATE("qwen3_5_text", "qwen3_moe");
  CAPTURE(family);
  save_small_model(folder / "model", family, R"("initializer_range": 0.02, "hidden_size": 64, "vocab_size": 16)");
  succeed(tiny({"model.path=./model", "run.deterministic=true"}));
  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  CHECK(metrics.front().at("eval/initial_reward") < 0.35);
  CHECK(metrics.back().at("eval/reward") > 0.65);
}

TEST_CASE_METHOD(ProgramFixture, "a mixture replays its routing unless told not to, and reports its experts") {
  save_small_model(folder / "model", "qwen3_5_moe_text");
  const bool replays = GENERATE(true, false);
  succeed(
      tiny({"model.path=./model", "run.steps=3", "reward.kind=length", "policy={lr: 0.01, balance_coef: 0.01}",
            "rollout={max_staleness: 0, max_new_tokens: 12}",
            replays ? "algorithm={epochs: 2, kl: {coef: 0.1}}" : "algorithm={routing_replay: false, advantage: gae}"}));
  for (const Json& row : rows("run/metrics.jsonl")) {
    CHECK(row.at("offpolicy/logprob_gap") < 1e-4);
    CHECK(row.at("experts/balance") > 1);
    CHECK(row.at("experts/max_load") > 1);
    // The second epoch's router has been updated.
    CHECK((row.value("experts/changed_fraction", 0.0) > 0) == replays);
  }
}

TEST_CASE_METHOD(ProgramFixture, "a hybrid mixture learns from examples too") {
  save_small_model(folder / "model", "qwen3_5_moe_text");
  write_file(folder / "rows.jsonl", R"({"prompt": "1+1=", "completion": "2,3,4"})");
  write_file(folder / "sft.yaml",
             R"({run: {kind: sft, dir: run, steps: 10}, model: {path: ./model}, sft: {batch_size: 1},
      data: {train: rows.jsonl, chat_template: false}, policy: {lr: 0.01, balance_coef: 0.01}})");
  succeed({"train", "sft.yaml"});
  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  CHECK(metrics.back().at("policy/loss").get<double>() < metrics.front().at("policy/loss").get<double>() / 4);
  CHECK(metrics.back().at("experts/max_load") > 1);
}

TEST_CASE_METHOD(ProgramFixture, "the settings for experts are refused for a model without any") {
  const Result result = troupe(tiny({"algorithm.routing_replay=true", "policy.balance_coef=0.01"}));
  CHECK(result.status == 2);
  CHECK_THAT(result.err, ContainsSubstring("algorithm.routing_replay: builtin:tiny has no experts") &&
                             ContainsSubstring("policy.balance_coef: builtin:tiny has no experts"));
}

TEST_CASE_METHOD(ProgramFixture, "a generator in bf16 has the same exact weights in a cluster as in one process") {
  save_small_model(folder / "model", "qwen3_5_moe_text");
  const auto logprobs = [&](const std::string& run, const std::string& cluster) {
    const Texts arguments = tiny({"model.path=./model", "run={steps: 1, dtype: bf16, log_samples: tokens}",
                                  "run.dir=" + run, "cluster=" + cluster, "data.eval=null",
                                  "rollout={prompts_per_step: 1, max_new_tokens: 8, max_staleness: 0}"});
    // The reference operations keep their weights as a GPU does.
    const Result result = Process(folder.path(), arguments, "export TROUPE_KERNELS=plain").finish();
    INFO(result.err);
    REQUIRE(result.status == 0);
    return rows(run + "/samples.jsonl").front().at("logprobs");
  };
  const Json alone = logprobs("alone", "{launcher: inline}");
  CHECK(logprobs("apart", "{launcher: local}") == alone);
  CHECK(logprobs("rounded", "{launcher: local, weight_dtype: bf16}") != alone);
}

}  // namespace
}  // namespace troupe::testing
