#include <catch2/generators/catch_generators.hpp>

#include <csignal>
#include <fstream>
#include <thread>

#include "tests/helpers/program.h"
#include "tests/helpers/saved_model.h"

namespace troupe::testing {
namespace {

struct DeterminismFixture : ProgramFixture {
  Texts task;

  [[nodiscard]] Texts arguments(const std::string& run, const std::string& more = "run.threads=auto") const {
    Texts all = tiny({"run.dir=" + run, "run.deterministic=true", "run.steps=24", "run.log_samples=tokens",
                      "checkpoint.every=3", "eval.every=5", "policy.lr=1e-3", more});
    all.insert(all.end(), task.begin(), task.end());
    all.emplace_back("--resume");
    return all;
  }

  void kill_after(const std::string& run, std::ptrdiff_t steps, const std::string& more) const {
    Process process(folder.path(), arguments(run, more));
    wait_until([&] {
      std::ifstream metrics(folder / (run + "/metrics.jsonl"));
      return std::count(std::istreambuf_iterator<char>(metrics), {}, '\n') >= steps;
    });
    process.signal(SIGKILL);
    process.finish();
  }

  void check_same(const std::string& run, const std::string& other) const {
    for (const char* file : {"/model/model.safetensors", "/samples.jsonl"}) {
      INFO(other << file);
      CHECK((read_file(folder / (run + file)) == read_file(folder / (other + file))));
    }
  }

  [[nodiscard]] double largest(const std::string& run, const char* metric) const {
    double most = 0.0;
    for (const Json& row : rows(run + "/metrics.jsonl")) most = std::max(most, row.at(metric).get<double>());
    return most;
  }
};

const Texts spanning_task = {"reward={kind: length, target: 12}", "rollout={max_new_tokens: 16, prompts_per_step: 4}"};

TEST_CASE_METHOD(DeterminismFixture, "a deterministic run exports the same bytes under load, and when killed twice") {
  const std::string variant = GENERATE("algorithm.advantage=grpo", "algorithm={advantage: gae, minibatches: 2}",
                                       "rollout={filter_uniform: true, max_filtered: 100, top_k: 15}", "environment");
  INFO(variant);
  task = spanning_task;
  task.push_back(variant == "environment" ? "environment={kind: calculator, options: {style: equals}}" : variant);
  // Some pairs are then filtered, and the model does not learn one length for every response.
  const bool filters = variant.starts_with("rollout");
  if (filters) task.insert(task.end(), {"rollout.samples_per_prompt=2", "policy.lr=5e-5"});
  succeed(arguments("idle"));
  if (filters) CHECK(largest("idle", "groups/filtered") > 0);
  CHECK(largest("idle", "offpolicy/staleness_max") == 2);
  CHECK(largest("idle", variant == "environment" ? "episode/used_calculator" : "offpolicy/partial_fraction") > 0.2);
  {
    std::vector<std::jthread> load(2);
    for (std::jthread& thread : load) {
      thread = std::jthread([](const std::stop_token& stop) {
        while (!stop.stop_requested()) continue;
      });
    }
    succeed(arguments("loaded"));
  }
  check_same("idle", "loaded");

  kill_after("killed", 7, "run.threads=1");
  kill_after("killed", 14, "generator.max_batch=5");
  succeed(arguments("killed"));
  check_same("idle", "killed");
}

TEST_CASE_METHOD(DeterminismFixture, "a hybrid mixture repeats its run when it is preempted, killed and spread out") {
  save_small_model(folder / "model", "qwen3_5_moe_text");
  const bool has_episodes = GENERATE(false, true);
  task = spanning_task;
  task.insert(task.end(), {"model.path=./model", "run.steps=9", "policy.balance_coef=0.01"});
  if (has_episodes) {
    task.insert(task.end(), {"environment={kind: calculator, options: {style: equals}}", "model.lora.rank=3"});
  }
  succeed(arguments("idle"));
  CHECK(largest("idle", has_episodes ? "episode/used_calculator" : "offpolicy/partial_fraction") > 0.2);
  CHECK(largest("idle", "experts/changed_fraction") > 0);
  kill_after("killed", 5, "generator.kv_cache_gb=0.0001");
  succeed(arguments("killed", has_episodes ? "run.threads=1" : "cluster.launcher=local"));
  check_same("idle", "killed");
}

TEST_CASE_METHOD(DeterminismFixture, "several generators repeat the run of one process, and resume one another") {
  task = spanning_task;
  succeed(arguments("inline"));
  task.emplace_back("cluster.launcher=local");
  succeed(arguments("two", "generator.workers=2"));
  check_same("inline", "two");

  kill_after("killed", 7, "generator.workers=3");
  kill_after("killed", 14, "generator.workers=1");
  succeed(arguments("killed", "generator.workers=2"));
  check_same("inline", "killed");
}

}  // namespace
}  // namespace troupe::testing
