#include "tests/helpers/program.h"

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;

struct RefusalFixture : ProgramFixture {
  RefusalFixture() {
    write_file(folder / "rows.jsonl", "{\"prompt\": \"1=\", \"label\": \"2\"}\n");
    write_config("");
  }

  /// `more` starts on line 5.
  void write_config(const std::string& more) const {
    write_file(folder / "run.yaml",
               "run: {dir: runs/a, steps: 1}\nmodel: {path: builtin:tiny}\ndata: {train: rows.jsonl}\nreward: {kind: "
               "exact}\n" +
                   more);
  }

  /// Both `check` and `train` must refuse, alike, and leave nothing behind.
  [[nodiscard]] std::string refusal(const Texts& overrides = {}) const {
    Texts arguments = {"check", "run.yaml"};
    arguments.insert(arguments.end(), overrides.begin(), overrides.end());
    const Result checked = troupe(arguments);
    arguments.front() = "train";
    const Result trained = troupe(arguments);
    CHECK(checked.status == 2);
    CHECK(trained.status == 2);
    CHECK(trained.err == checked.err);
    CHECK(trained.out.empty());
    CHECK_FALSE(fs::exists(folder / "runs"));
    return trained.err;
  }

  void export_with(const std::string& file, const std::string& from, const std::string& to) const {
    succeed(tiny({"run.steps=1"}));
    std::string content = read_file(folder / "run/model" / file);
    REQUIRE(content.find(from) != std::string::npos);
    write_file(folder / "run/model" / file, content.replace(content.find(from), from.size(), to));
  }
};

TEST_CASE_METHOD(RefusalFixture, "mistakes in config and data are reported together, before training") {
  write_config("policy:\n  step_size: 1\n  grad_clp: 1\n  lr: fast\nrollout:\n  samples_per_prompt: 1\n");
  write_file(folder / "rows.jsonl", read_file(folder / "rows.jsonl") + "{\"prompt\": \"2=\", \n");
  const std::string report = refusal();
  CHECK_THAT(report, ContainsSubstring("run.yaml:6: policy.step_size: unknown key; `policy` has: "));
  CHECK_THAT(report, ContainsSubstring("run.yaml:7: policy.grad_clp: unknown key; did you mean policy.grad_clip?"));
  CHECK_THAT(report, ContainsSubstring("run.yaml:8: policy.lr: got 'fast'; give a number"));
  CHECK_THAT(report, ContainsSubstring("run.yaml:10: rollout.samples_per_prompt: ") && ContainsSubstring("at least 2"));
  CHECK_THAT(report, ContainsSubstring("rows.jsonl:2"));
}

TEST_CASE_METHOD(RefusalFixture, "a missing tensor is named") {
  export_with("model.safetensors", "model.layers.1.mlp.up_proj.weight", "model.layers.1.mlp.xx_proj.weight");
  CHECK_THAT(refusal({"model.path=run/model"}),
             ContainsSubstring("run/model") && ContainsSubstring("model.layers.1.mlp.up_proj.weight"));
}

TEST_CASE_METHOD(RefusalFixture, "a tokenizer larger than the model is refused") {
  export_with("tokenizer.json", R"("9": 9,)", R"("9": 9, "x": 16,)");
  CHECK_THAT(refusal({"model.path=run/model"}),
             ContainsSubstring("the tokenizer has") && ContainsSubstring("vocab_size is 16"));
}

TEST_CASE_METHOD(RefusalFixture, "a critic with another tokenizer is refused") {
  export_with("tokenizer.json", R"("+": 10)", R"("*": 10)");
  CHECK_THAT(refusal({"algorithm.advantage=gae", "critic.path=run/model"}),
             ContainsSubstring("critic.path: its tokenizer differs"));
}

TEST_CASE_METHOD(RefusalFixture, "the KV budget that a refusal suggests is enough") {
  const std::string report = refusal({"generator.kv_cache_gb=1e-6"});
  const std::string advice = "give at least ";
  REQUIRE_THAT(report, ContainsSubstring("generator.kv_cache_gb: cannot hold") && ContainsSubstring(advice));
  const std::size_t start = report.find(advice) + advice.size();
  succeed({"train", "run.yaml", "generator.kv_cache_gb=" + report.substr(start, report.find(',', start) - start)});
}

TEST_CASE_METHOD(RefusalFixture, "settings beyond the machine's limits are refused") {
  CHECK_THAT(refusal({"generator.kv_cache_gb=1000000"}), ContainsSubstring("generator.kv_cache_gb: is more than"));
  CHECK_THAT(refusal({"policy.eps=1e-50"}), ContainsSubstring("policy.eps: "));
}

TEST_CASE_METHOD(RefusalFixture, "a step with too many responses to hold in memory is refused") {
  CHECK_THAT(refusal({"rollout={prompts_per_step: 1000000, samples_per_prompt: 1000000}"}),
             ContainsSubstring("rollout.prompts_per_step: makes a step of 1000000000000 responses"));
}

TEST_CASE_METHOD(RefusalFixture, "a broken reward, missing data and an unreachable model are refused") {
  CHECK_THAT(refusal({"reward.kind=regex", "reward.pattern=(a"}), ContainsSubstring("reward.pattern"));
  CHECK_THAT(refusal({"data.eval=gone.jsonl"}), ContainsSubstring("data.eval: ") && ContainsSubstring("gone.jsonl"));
  CHECK_THAT(refusal({"model.path=nobody/nothing"}), ContainsSubstring("configs/tiny.yaml"));
}

TEST_CASE_METHOD(RefusalFixture, "an existing run is never overwritten") {
  succeed({"train", "run.yaml"});
  const std::string metrics = read_file(folder / "runs/a/metrics.jsonl");
  const Result again = troupe({"train", "run.yaml"});
  CHECK(again.status == 2);
  CHECK_THAT(again.err, ContainsSubstring("run.yaml:1: run.dir: ") && ContainsSubstring("run.dir=PATH"));
  CHECK(read_file(folder / "runs/a/metrics.jsonl") == metrics);
  CHECK(fs::exists(folder / "runs/a/model/model.safetensors"));
}

TEST_CASE_METHOD(RefusalFixture, "bad arguments exit 2") {
  const std::vector<std::pair<Texts, std::string>> cases = {
      {{}, "generate"},
      {{"trian"}, "did you mean train?"},
      {{"train"}, "CONFIG is required"},
      {{"train", "gone.yaml"}, "gone.yaml: cannot be read"},
      {{"eval", "run.yaml"}, "data.eval: is required"},
      {{"generate", "--model", "builtin:tiny", "--temperature", "nan"}, "--temperature"},
      {{"generate", "--model", "builtin:tiny", "--top-p", "0"}, "--top-p"}};
  for (const auto& [arguments, expected] : cases) {
    const Result result = troupe(arguments);
    CHECK(result.status == 2);
    CHECK_THAT(result.err, ContainsSubstring(expected));
  }
}

TEST_CASE_METHOD(RefusalFixture, "a source's bad row names that source's own key") {
  CHECK_THAT(refusal({"data.train={sums: {path: rows.jsonl, prompt_key: question}}"}),
             ContainsSubstring("set data.train.sums.prompt_key to"));
}

TEST_CASE_METHOD(RefusalFixture, "check refuses int8 where there are no kernels for it") {
  const Result result =
      Process(folder.path(), {"check", "run.yaml", "generator.quantization=int8"}, "export TROUPE_KERNELS=plain")
          .finish();
  CHECK(result.status == 2);
  CHECK_THAT(result.err, ContainsSubstring("generator.quantization: int8 needs the AVX2 or AVX-512 kernels"));
}

TEST_CASE_METHOD(RefusalFixture, "critic_only_steps is compared with the steps that the epochs make") {
  const auto warnings = [&](const std::string& epochs) {
    return succeed({"check", "run.yaml", "run.epochs=" + epochs, "rollout.prompts_per_step=1",
                    "algorithm={advantage: gae, critic_only_steps: 30}"})
        .err;
  };
  CHECK_THAT(warnings("30"), ContainsSubstring("the policy is never trained"));
  CHECK_THAT(warnings("31"), !ContainsSubstring("the policy is never trained"));
}

}  // namespace
}  // namespace troupe::testing
