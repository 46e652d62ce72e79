#include <chrono>
#include <csignal>
#include <thread>

#include "tests/runs/checkpoints/saved_run.h"

namespace troupe::testing {
namespace {

TEST_CASE_METHOD(SavedRun, "retention spans restarts, and the first --resume starts afresh") {
  const Texts saving = {"checkpoint={every: 2, keep: 3, best: null}"};
  CHECK_THAT(succeed(resume(3, saving)).err, !ContainsSubstring("resuming") && !ContainsSubstring("warning"));
  CHECK(names_in(store) == Texts{"step-000002", "step-000003"});
  CHECK_THAT(succeed(resume(5, saving)).err, ContainsSubstring("resuming from " + (store / "step-000003").string()));
  CHECK(names_in(store) == Texts{"step-000003", "step-000004", "step-000005"});
  succeed(resume(8, saving));
  CHECK(names_in(store) == Texts{"step-000005", "step-000006", "step-000008"});
  check_records(8);

  const std::string metrics = read_file(run / "metrics.jsonl");
  const auto model = contents_of(run / "model");
  CHECK_THAT(succeed(resume(8, saving)).out, ContainsSubstring("model of step 8"));
  CHECK(read_file(run / "metrics.jsonl") == metrics);
  CHECK(contents_of(run / "model") == model);

  const Result fresh = troupe(tiny({}));
  CHECK(fresh.status == 2);
  CHECK_THAT(fresh.err, ContainsSubstring("never overwritten") && ContainsSubstring("--resume"));
}

TEST_CASE_METHOD(SavedRun, "a signal saves the last step, and the run goes on from it") {
  int step = 0;
  for (const int signal : {SIGTERM, SIGINT}) {
    Process process(folder.path(), resume(1'000'000, {"checkpoint.every=0"}));
    wait_for_steps(step + 2);
    process.signal(signal);
    const Result result = process.finish();
    REQUIRE(result.status == 75);
    const fs::path newest = store / names_in(store).back();
    CHECK_THAT(result.out, ContainsSubstring("--resume goes on from " + newest.string()));
    step = Json::parse(read_file(newest / "manifest.json")).at("step");
    CHECK(rows("run/samples.jsonl").back().at("step") == step);
  }
  succeed(resume(step + 2));
  check_records(step + 2);
}

TEST_CASE_METHOD(SavedRun, "a second signal ends a run that is slow to stop") {
  succeed(resume(1));
  // An update that has begun is finished before the run saves, and this one never ends.
  Process process(folder.path(), resume(2, {"algorithm.epochs=1000000"}));
  wait_until([&] {
    const std::string status = troupe({"status", "run", "--json"}).out;
    return status.find("waiting for the policy to train step 2") != std::string::npos &&
           status.find("forward and backward pass") != std::string::npos;
  });
  process.signal(SIGTERM);
  wait_until([&] { return read_file(run / "logs/troupe.log").find("then stopping") != std::string::npos; });
  std::this_thread::sleep_for(std::chrono::milliseconds(200));  // Or it would be taken for an echo of the first.
  process.signal(SIGINT);
  CHECK(process.finish().status == 128 + SIGINT);
  succeed(resume(2, {"algorithm.epochs=1"}));
  check_records(2);
}

TEST_CASE_METHOD(SavedRun, "a named checkpoint outlasts rotation, and any checkpoint is a model") {
  Process process(folder.path(), resume(1'000'000, {"checkpoint={every: 1, keep: 1, best: null}"}));
  wait_for_steps(1);
  succeed({"control", "run", "checkpoint", "best"});
  wait_for_steps(std::ranges::count(read_file(run / "metrics.jsonl"), '\n') + 5);
  succeed({"control", "run", "stop"});
  REQUIRE(process.finish().status == 0);

  const Texts kept = names_in(store);
  REQUIRE(kept.size() == 2);
  CHECK(kept.front().ends_with("-best"));
  const auto score = [&](const fs::path& model) {
    return succeed({"eval", tiny_config, "run.dir=run", "eval={samples: 50, temperature: 1}",
                    "model.path=" + model.string()})
        .out;
  };
  CHECK(score(store / kept.back()) == score(run / "model"));
  succeed({"train", tiny_config, "run.dir=next", "run.steps=1", "model.path=" + (store / kept.front()).string()});
}

TEST_CASE_METHOD(SavedRun, "two runs cannot share a folder, and a killed one frees it") {
  Process first(folder.path(), resume(1'000'000, {"checkpoint.every=2"}));
  wait_for_steps(6);
  succeed({"control", "run", "pause"});
  CHECK(fs::status(run / "keys.json").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  const std::string config = read_file(run / "config.yaml");
  for (const Texts& arguments : {resume(1'000'000), tiny({})}) {
    const Result second = troupe(arguments);
    CHECK(second.status == 2);
    CHECK_THAT(second.err, ContainsSubstring("is in use by process "));
  }
  CHECK(read_file(run / "config.yaml") == config);

  first.signal(SIGKILL);
  first.finish();
  const int steps = static_cast<int>(std::ranges::count(read_file(run / "metrics.jsonl"), '\n')) + 10;
  CHECK_THAT(succeed(resume(steps)).err, ContainsSubstring("resuming from"));
  check_records(steps);
  CHECK_FALSE(fs::exists(run / "keys.json"));
}

TEST_CASE_METHOD(SavedRun, "settings that would corrupt the run are refused by name, and nothing changes") {
  write_file(folder / "rows.jsonl", R"({"prompt": "1", "label": "2"})");
  succeed(resume(2));
  const auto before = contents_of(run);
  const Result result = troupe(
      resume(1, {"run.seed=1", "data={train: rows.jsonl, shuffle: false}",
                 "rollout={samples_per_prompt: 4, max_staleness: 1, temperature: 0.5}", "algorithm.advantage=gae"}));
  CHECK(result.status == 2);
  for (const std::string key : {"run.steps", "run.seed", "data.train", "data.shuffle", "rollout.samples_per_prompt",
                                "rollout.max_staleness", "rollout.temperature", "algorithm.advantage"}) {
    CHECK_THAT(result.err, ContainsSubstring(key + ": "));
  }
  CHECK_THAT(result.err, ContainsSubstring("is 4 but was 8 in the checkpoint"));
  CHECK(contents_of(run) == before);

  CHECK_THAT(succeed(resume(4, {"policy.lr=1e-5", "rollout.max_staleness=3", "reward.kind=length"})).err,
             ContainsSubstring("reward.kind: has changed since the checkpoint"));
  CHECK(rows("run/metrics.jsonl").back().at("policy/lr") == 1e-5);
  check_records(4);
}

TEST_CASE_METHOD(SavedRun, "after a resume the generator has the saved weights, and the reference the first ones") {
  const Texts settings = {"rollout.max_staleness=0", "algorithm.kl.coef=1e-3", "policy.lr=1e-2"};
  succeed(resume(10, settings));
  succeed(resume(12, settings));
  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  CHECK(metrics.at(0).at("policy/kl").get<double>() < 1e-6);
  CHECK(metrics.at(10).at("policy/kl").get<double>() > 1e-2);
  CHECK(metrics.at(10).at("offpolicy/logprob_gap").get<double>() < 1e-4);

  Texts other_reference = settings;
  other_reference.emplace_back("model.path=run/model");
  const Result result = troupe(resume(13, other_reference));
  CHECK(result.status == 2);
  CHECK_THAT(result.err, ContainsSubstring("model.path: weights"));
}

TEST_CASE_METHOD(SavedRun, "without a checkpoint, a failed run starts again and a finished one is left alone") {
  // In blocks of 512 bytes: room for the model, but not for many samples.
  const Texts unsaved = {"checkpoint.every=0", "run.log_samples=tokens"};
  REQUIRE(Process(folder.path(), resume(1'000'000, unsaved), "ulimit -f 1000").finish().status == 1);
  const auto failed_model = contents_of(run / "model");
  const std::string failed_step = rows("run/metrics.jsonl").back().at("step").dump();
  CHECK_THAT(succeed(resume(2, unsaved)).err, ContainsSubstring("has no checkpoint, so the run starts again"));
  CHECK(contents_of(run / ("model-step-" + failed_step)) == failed_model);
  check_records(2);

  fs::remove_all(store);
  const auto finished = contents_of(run);
  const Result result = troupe(resume(4));
  CHECK(result.status == 2);
  CHECK_THAT(result.err, ContainsSubstring("holds a finished run's model and no checkpoint"));
  CHECK(contents_of(run) == finished);
}

TEST_CASE_METHOD(SavedRun, "a run that was moved goes on from its own config.yaml") {
  succeed({"train", tiny_config, "run.dir=elsewhere", "run.steps=2"});
  fs::rename(folder / "elsewhere", run);
  succeed({"train", "run/config.yaml", "run.steps=4", "--resume"});
  check_records(4);
  CHECK_FALSE(fs::exists(folder / "elsewhere"));
}

TEST_CASE_METHOD(SavedRun, "a run goes on with other numbers of workers") {
  const std::string ppo = "algorithm.advantage=gae";
  succeed(resume(3, {ppo}));
  succeed(resume(6, {ppo, "cluster.launcher=local", "policy.workers=2", "generator.workers=2"}));
  succeed(resume(9, {"cluster.launcher=inline", "policy.workers=1", "generator.workers=1"}));
  check_records(9);
  const Json updates = Json::parse(read_file(store / "step-000009/manifest.json")).at("updates");
  CHECK(updates == Json{{"policy", 9}, {"critic", 9}});
}

}  // namespace
}  // namespace troupe::testing
