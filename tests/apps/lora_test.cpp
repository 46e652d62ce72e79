#include <catch2/generators/catch_generators.hpp>

#include <cmath>

#include "engines/weights/safetensors.h"
#include "tests/helpers/program.h"

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;

struct LoraRuns : ProgramFixture {
  static Texts arguments(const Texts& overrides) {
    Texts all = {"model.lora.rank=4", "policy.lr=0.003", "run.seed=3", "data.eval=null"};
    all.insert(all.end(), overrides.begin(), overrides.end());
    return tiny(all);
  }

  [[nodiscard]] std::string refusal(const Texts& overrides) const {
    const Result result = troupe(arguments(overrides));
    CHECK(result.status == 2);
    return result.err;
  }

  [[nodiscard]] std::vector<float> adapter(const std::string& run) const {
    std::vector<float> values;
    for (const StoredTensor& tensor : list_safetensors(folder / run / "adapter/adapter_model.safetensors")) {
      const std::size_t first = values.size();
      values.resize(first + tensor.bytes / sizeof(float));
      tensor.read(&values[first]);
    }
    return values;
  }

  [[nodiscard]] fs::path only_checkpoint() const {
    for (const auto& entry : fs::directory_iterator(folder / "run/checkpoints")) {
      if (fs::exists(entry.path() / "adapter_config.json")) return entry.path();
    }
    FAIL("there is no checkpoint of an adapter");
    return {};
  }

  [[nodiscard]] double score(const std::string& model) const {
    return Json::parse(succeed({"eval", tiny_config, "model.path=" + model}).out).at("eval/reward");
  }
};

TEST_CASE_METHOD(LoraRuns, "LoRA learns, saves only the adapter, and each of its outputs loads as a model") {
  succeed(arguments({"model.lora.targets=[attention, mlp, unembedding]", "policy.lr=0.001", "checkpoint.keep=1",
                     "run.deterministic=true"}));
  for (const auto& entry : fs::recursive_directory_iterator(only_checkpoint())) {
    if (entry.path().extension() != ".safetensors") continue;
    for (const StoredTensor& tensor : list_safetensors(entry)) CHECK_THAT(tensor.name, ContainsSubstring(".lora_"));
  }
  const double merged = score("run/model");
  CHECK(merged >= 0.8);
  CHECK(score("run/adapter") == merged);
  CHECK(score(only_checkpoint()) == merged);

  // The reference model has the adapter too, and the base keeps the weights of the first run's seed.
  succeed(arguments({"run.dir=again", "run.seed=4", "run.steps=1", "model.path=" + only_checkpoint().string(),
                     "algorithm.kl.coef=0.1"}));
  const Json first = rows("again/metrics.jsonl").at(0);
  CHECK(first.at("reward/mean") > 0.6);
  CHECK(std::abs(first.at("policy/kl").get<double>()) < 1e-6);
}

TEST_CASE_METHOD(LoraRuns, "a resumed LoRA run with a critic equals an unbroken one, and keeps its adapter") {
  const auto ppo = [](Texts more) {
    more.insert(more.begin(), {"algorithm.advantage=gae", "algorithm.kl.coef=0.05", "run.deterministic=true",
                               "run.steps=6", "checkpoint.every=3"});
    return more;
  };
  succeed(arguments(ppo({})));
  const std::vector<float> unbroken = adapter("run");
  fs::rename(folder / "run/model", folder / "merged");
  for (const char* later : {"run/adapter", "run/checkpoints/step-000006"}) REQUIRE(fs::remove_all(folder / later) > 0);
  for (const std::string change : {"model.lora.rank=5", "model.lora.rank=0", "model.lora.alpha=3",
                                   "model.lora.targets=mlp", "model.path=merged"}) {
    CHECK_THAT(refusal(ppo({change, "--resume"})),
               ContainsSubstring(change.substr(0, change.find('='))) && ContainsSubstring("in the checkpoint"));
  }
  CHECK_THAT(succeed(arguments(ppo({"--resume"}))).err, ContainsSubstring("resuming from"));
  CHECK((adapter("run") == unbroken));
}

TEST_CASE_METHOD(LoraRuns, "LoRA gives the same updates in several processes as in one") {
  succeed(arguments({"run.dir=first", "run.steps=2", "model.lora.alpha=6"}));
  const std::string model = GENERATE("builtin:tiny", "first/model", "first/adapter");
  CAPTURE(model);
  // With a large epsilon, Adam does not turn the rounding of a tiny gradient into a whole step.
  Texts settings = {"model.path=" + model,     "model.lora.alpha=6",      "run.steps=3",
                    "rollout.max_staleness=0", "algorithm.advantage=gae", "policy.eps=1e-4"};
  succeed(arguments(settings));
  settings.insert(settings.end(), {"run.dir=spread", "cluster.launcher=local", "policy.workers=2", "critic.workers=2"});
  succeed(arguments(settings));
  for (const Json& row : rows("spread/metrics.jsonl")) CHECK(row.at("offpolicy/logprob_gap") < 1e-5);
  const std::vector<float> alone = adapter("run");
  const std::vector<float> spread = adapter("spread");
  REQUIRE(spread.size() == alone.size());
  double largest = 0;
  for (std::size_t at = 0; at < alone.size(); ++at)
    largest = std::max<double>(largest, std::abs(spread[at] - alone[at]));
  CHECK(largest < 1e-4);
}

TEST_CASE_METHOD(LoraRuns, "LoRA's mistakes are named by key") {
  CHECK_THAT(refusal({"model.lora.targets=[q_prj]"}),
             ContainsSubstring("model.lora.targets: ") && ContainsSubstring("'q_prj'") && ContainsSubstring("q_proj"));
  CHECK_THAT(refusal({"model.lora.rank=5000"}), ContainsSubstring("model.lora.rank: "));
  CHECK_THAT(refusal({"model.lora.targets=unembedding", "algorithm.advantage=gae"}), ContainsSubstring("a critic"));
  CHECK_THAT(succeed({"check", tiny_config, "run.dir=run", "model.lora.alpha=8"}).err,
             ContainsSubstring("model.lora.alpha: has no effect"));

  succeed(arguments({"run.dir=first", "run.steps=1"}));
  CHECK_THAT(refusal({"model.path=first/adapter", "model.lora.rank=8"}), ContainsSubstring("has 4"));
  CHECK_THAT(succeed({"check", tiny_config, "run.dir=run", "model.path=first/adapter"}).err,
             ContainsSubstring("model.lora.rank: 4 goes on"));
}

}  // namespace
}  // namespace troupe::testing
