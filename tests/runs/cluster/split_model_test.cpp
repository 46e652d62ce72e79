#include <catch2/catch_approx.hpp>

#include <csignal>

#include "tests/runs/cluster/live_cluster.h"

namespace troupe::testing {
namespace {

const Texts one_process = {"cluster.launcher=inline"};
const Texts sharded_on_2 = {"policy={engine: sharded, workers: 2}"};
const Texts sharded_on_4 = {"policy={engine: sharded, workers: 4}"};
const Texts split_in_2 = {"policy={workers: 2, tensor_parallel: 2}"};
const Texts sharded_and_split = {"policy={engine: sharded, workers: 4, tensor_parallel: 2}"};
const Texts split_generator = {"generator.tensor_parallel=2"};

Texts operator+(Texts first, const Texts& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct SplitModel : LiveCluster {
  Texts method;

  /// Synchronous, so that every layout sees the same samples.
  std::vector<Json> train(const std::string& run, std::int64_t steps, const Texts& layout) {
    succeed(arguments(
        Texts{"run.dir=" + run, "run.steps=" + std::to_string(steps), "run.device=cpu", "rollout.max_staleness=0"} +
        method + layout));
    return rows(run + "/metrics.jsonl");
  }

  static void check_alike(const std::vector<Json>& split, const std::vector<Json>& alone) {
    REQUIRE(split.size() == alone.size());
    for (std::size_t step = 0; step < split.size(); ++step) {
      for (const char* name : {"reward/mean", "policy/grad_norm", "critic/grad_norm", "policy/kl"}) {
        if (!alone[step].contains(name)) continue;
        CAPTURE(step, name);
        CHECK(split[step].at(name).get<double>() ==
              Catch::Approx(alone[step].at(name).get<double>()).epsilon(2e-3).margin(1e-6));
      }
      CHECK(split[step].at("policy/grad_norm") > 0);
      CHECK(split[step].at("offpolicy/logprob_gap") < 1e-4);
    }
  }

  void check_layouts(const std::vector<Texts>& layouts) {
    const std::vector<Json> alone = train("alone", 3, one_process);
    int runs = 0;
    for (const Texts& layout : layouts) {
      CAPTURE(layout);
      check_alike(train("run" + std::to_string(++runs), 3, layout), alone);
    }
  }
};

TEST_CASE_METHOD(SplitModel, "sharded and tensor-parallel runs take the steps that one process takes") {
  check_layouts({sharded_on_2, sharded_on_4, split_in_2, split_generator, split_generator + one_process,
                 sharded_on_2 + Texts{"policy.offload=all"}});
}

TEST_CASE_METHOD(SplitModel, "a split policy, reference and critic take the steps that one process takes") {
  method = {"algorithm={advantage: gae, minibatches: 2, kl.coef: 0.1}"};
  check_layouts({sharded_and_split + split_generator + Texts{"critic={workers: 2, tensor_parallel: 2}"},
                 split_in_2 + Texts{"critic={engine: sharded, workers: 2, offload: optimizer}",
                                    "cluster.colocate=[policy, critic]"}});
}

TEST_CASE_METHOD(SplitModel, "adapters on a split base take the steps that one process takes") {
  method = {"model.lora.rank=4", "algorithm={advantage: gae, kl.coef: 0.1}"};
  check_layouts({sharded_and_split + split_generator + Texts{"critic={engine: sharded, workers: 2}"}});
}

TEST_CASE_METHOD(SplitModel, "a checkpoint of any layout resumes in any other, and in another compute type") {
  std::int64_t steps = 0;
  const auto resume = [&](std::int64_t more, const Texts& layout) {
    if (steps > 0) write_file(folder / "run/overrides.yaml", "");  // The run would remember the layout before.
    return train("run", steps += more, layout + Texts{"--resume"});
  };
  for (const Texts& layout :
       {one_process, sharded_on_2, sharded_and_split, split_in_2 + split_generator, one_process}) {
    resume(2, layout);
  }
  check_alike(rows("run/metrics.jsonl"), train("alone", steps, one_process));

  resume(1, sharded_on_2 + Texts{"run.dtype=bf16"});
  const std::vector<Json> metrics = resume(1, one_process);
  CHECK(std::ssize(metrics) == steps);
}

TEST_CASE_METHOD(SplitModel, "supervised training on a split model takes the steps that one process takes") {
  const auto fine_tune = [&](const std::string& run, const Texts& layout) {
    succeed(Texts{"train", source_dir() / "configs/sft.yaml", "run={steps: 3, device: cpu}", "run.dir=" + run,
                  "model.path=builtin:tiny", "data={train: 'builtin:successor', eval: 'builtin:successor:eval'}"} +
            layout);
    return rows(run + "/metrics.jsonl").back();
  };
  const Json alone = fine_tune("alone", {});
  const Json split = fine_tune("run", sharded_and_split + Texts{"cluster.launcher=local"});
  for (const char* name : {"policy/grad_norm", "eval/loss"}) {
    CHECK(split.at(name).get<double>() == Catch::Approx(alone.at(name).get<double>()).epsilon(1e-3));
  }

  // Its config evaluates in one process.
  const Json evaluated = Json::parse(succeed({"eval", "run/config.yaml", "model.path=run/model"}).out);
  CHECK(evaluated.at("eval/loss").get<double>() == Catch::Approx(alone.at("eval/loss").get<double>()).epsilon(1e-3));
}

TEST_CASE_METHOD(SplitModel, "a run recovers from the death of a sharded rank") {
  launch(sharded_on_2);
  wait_for_step(7);
  const std::int64_t victim = worker("policy", 1).pid;
  REQUIRE(victim > 0);
  ::kill(static_cast<pid_t>(victim), SIGKILL);
  wait_until([&] {
    const WorkerStatus now = worker("policy", 1);
    return now.pid != victim && now.state == "running";
  });
  wait_for_step(status().step + 7);
  stop();
  check_history();
}

TEST_CASE_METHOD(ProgramFixture, "bf16 learns the tiny task on the CPU") {
  succeed(tiny({"run={device: cpu, dtype: bf16}"}));
  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  CHECK(metrics.front().at("eval/initial_reward") < 0.3);
  CHECK(metrics.back().at("eval/reward") >= 0.6);

  const auto answer = [&](const std::string& dtype) {
    const Texts generate = {"generate", "--model",  "run/model", "--max-new-tokens", "1",  "--temperature",
                            "0",        "--device", "cpu",       "--dtype",          dtype};
    return Json::parse(succeed(generate, R"({"prompt": "3="})").out).at("logprobs").at(0).get<double>();
  };
  const double exact = answer("fp32");
  const double rounded = answer("bf16");
  CHECK(rounded != exact);
  CHECK(rounded == Catch::Approx(exact).margin(0.1));
}

TEST_CASE_METHOD(LiveCluster, "asking for a GPU that this host lacks is a mistake, unless the nodes are elsewhere") {
  const auto without_gpus = [&](const Texts& words) {
    return Process(folder.path(), words, "export CUDA_VISIBLE_DEVICES=").finish();
  };
  for (const std::string command : {"check", "train", "eval"}) {
    for (const std::string launcher_name : {"inline", "local"}) {
      const Result result =
          without_gpus({command, tiny_config, "run={dir: run, device: cuda}", "cluster.launcher=" + launcher_name});
      CHECK(result.status == 2);
      CHECK_THAT(result.err, ContainsSubstring("run.device: cuda needs a GPU"));
    }
  }
  const Result generated = without_gpus({"generate", "--model", "builtin:tiny", "--device", "cuda"});
  CHECK(generated.status == 2);
  CHECK_THAT(generated.err, ContainsSubstring("--device cuda needs a GPU"));

  const Result elsewhere =
      without_gpus({"check", tiny_config, "run={dir: run, device: cuda}", "cluster.launcher=manual"});
  CHECK(elsewhere.status == 0);
  CHECK_THAT(elsewhere.out, ContainsSubstring("computing on GPUs in bf16"));
  CHECK_THAT(elsewhere.err, ContainsSubstring("cluster.device_memory_gb: is not given"));
}

}  // namespace
}  // namespace troupe::testing
