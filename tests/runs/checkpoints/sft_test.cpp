#include <cmath>
#include <csignal>

#include "tests/runs/checkpoints/saved_run.h"

namespace troupe::testing {
namespace {

struct SftRun : SavedRun {
  SftRun() {
    std::string examples;
    for (int digit = 0; digit < 10; ++digit) {
      examples +=
          Json{{"prompt", std::to_string(digit)}, {"completion", std::to_string((digit + 1) % 10)}}.dump() + "\n";
    }
    write_file(folder / "rows.jsonl", examples);
    write_file(folder / "sft.yaml", R"(
run: {dir: run, kind: sft}
model: {path: builtin:tiny}
data: {train: rows.jsonl, eval: rows.jsonl, chat_template: false}
sft: {batch_size: 4}
policy: {lr: 3.0e-3}
)");
  }

  static Texts sft(Texts overrides) {
    overrides.insert(overrides.begin(), {"train", "sft.yaml", "--resume"});
    return overrides;
  }

  [[nodiscard]] std::vector<double> column(const std::string& run_dir, const std::string& name) const {
    std::vector<double> values;
    for (const Json& row : rows(run_dir + "/metrics.jsonl")) values.push_back(row.at(name));
    return values;
  }
};

TEST_CASE_METHOD(SftRun, "sft learns its examples, and its export starts an RL run") {
  const Result result = succeed(sft({"sft.epochs=30"}));
  CHECK_THAT(result.out, ContainsSubstring("eval/loss: ") && ContainsSubstring("after step 90"));
  CHECK_THAT(result.err, ContainsSubstring("step 90/90  loss ") && !ContainsSubstring("warning"));
  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  REQUIRE(metrics.size() == 90);
  // A digit and the stop token are learnt of each example, and an epoch's last batch has two examples.
  for (std::size_t step = 0; step < metrics.size(); ++step) {
    CHECK(metrics[step].at("tokens/trained") == (step % 3 == 2 ? 4 : 8));
    CHECK(metrics[step].at("data/epoch") == step / 3);
  }
  CHECK(metrics.front().at("eval/initial_loss").get<double>() > 2.0);
  CHECK(metrics.back().at("eval/loss").get<double>() < 0.2);
  const Json scored = Json::parse(succeed({"eval", "run/config.yaml", "model.path=run/model"}).out);
  CHECK(scored.at("eval/loss") == metrics.back().at("eval/loss"));
  CHECK(Json::parse(succeed({"status", "run", "--json"}).out).at("state") == "done");

  succeed({"train", tiny_config, "run.dir=rl", "run.steps=1", "model.path=run/model"});
  CHECK(rows("rl/metrics.jsonl").front().at("eval/initial_reward") == 1.0);
}

TEST_CASE_METHOD(SftRun, "sft that is stopped, killed and steered ends with the bytes of an unbroken run") {
  Process stopped(folder.path(), sft({"sft.epochs=100000", "checkpoint.every=7"}));
  wait_for_steps(2);
  succeed({"control", "run", "pause"});
  wait_until([&] { return Json::parse(succeed({"status", "run", "--json"}).out).at("state") == "paused"; });
  succeed({"control", "run", "checkpoint", "paused"});
  wait_until(
      [&] { return fs::exists(store) && !names_in(store).empty() && names_in(store).back().ends_with("-paused"); });
  succeed({"control", "run", "resume"});
  stopped.signal(SIGTERM);
  REQUIRE(stopped.finish().status == 75);

  Process killed(folder.path(), sft({"sft.epochs=100000", "checkpoint.every=7"}));
  wait_for_steps(std::ssize(rows("run/metrics.jsonl")) + 10);
  killed.signal(SIGKILL);
  killed.finish();

  const std::string steps =
      "run.steps=" + std::to_string(std::ranges::count(read_file(run / "metrics.jsonl"), '\n') + 5);
  succeed({"train", "run/config.yaml", steps, "--resume"});
  succeed(sft({steps, "run.dir=unbroken"}));
  CHECK(contents_of(run / "model") == contents_of(folder / "unbroken/model"));
  CHECK(column("run", "policy/loss") == column("unbroken", "policy/loss"));
  for (const Json& row : rows("run/metrics.jsonl")) {
    if (row.at("step").get<int>() % 10 == 0) CHECK(row.contains("eval/loss"));
  }
}

TEST_CASE_METHOD(SftRun, "sft has a default rate of its own, and keeps the step with the least evaluation loss") {
  write_file(folder / "sft.yaml",
             "{run: {dir: run, kind: sft}, model.path: 'builtin:tiny', data.chat_template: false}");
  succeed(sft({"data.train=rows.jsonl", "run.dir=default"}));
  CHECK(column("default", "policy/lr").back() == 2e-5);

  // The model first learns the answers' form, and then answers that this evaluation takes for wrong.
  write_file(folder / "other.jsonl", R"({"prompt": "1", "completion": "5"})");
  succeed(sft({"data={train: rows.jsonl, eval: other.jsonl}", "policy.lr=3e-3", "run.steps=60", "eval.every=1",
               "checkpoint.keep=1"}));
  const std::vector<double> losses = column("run", "eval/loss");
  const auto best = std::ranges::min_element(losses) - losses.begin() + 1;
  REQUIRE(names_in(store).size() == 2);
  CHECK(Json::parse(read_file(store / names_in(store).front() / "manifest.json")).at("step") == best);
}

TEST_CASE_METHOD(SftRun, "a learning rate that sft is steered to outlasts a resume") {
  Process process(folder.path(), sft({"sft.epochs=100000"}));
  wait_for_steps(1);
  succeed({"control", "run", "lr", "1e-4"});
  succeed({"control", "run", "stop"});
  REQUIRE(process.finish().status == 0);
  succeed(sft({"run.steps=" + std::to_string(rows("run/metrics.jsonl").size() + 1)}));
  CHECK(column("run", "policy/lr").back() == 1e-4);
}

TEST_CASE_METHOD(SftRun, "sft on two workers starts only them, and gives one worker's losses") {
  succeed(sft({"sft.epochs=2", "run.dir=alone"}));
  succeed(sft({"sft.epochs=1", "cluster.launcher=local", "policy.workers=2"}));
  const Json status = Json::parse(succeed({"status", "run", "--json"}).out);
  Texts roles;
  for (const Json& worker : status.at("workers")) roles.push_back(worker.at("role"));
  std::ranges::sort(roles);
  CHECK(roles == Texts{"controller", "policy", "policy"});
  succeed(sft({"sft.epochs=2", "cluster.launcher=inline", "policy.workers=1"}));
  const std::vector<double> alone = column("alone", "policy/loss");
  const std::vector<double> shared = column("run", "policy/loss");
  REQUIRE(shared.size() == alone.size());
  for (std::size_t step = 0; step < alone.size(); ++step) CHECK(std::abs(shared[step] - alone[step]) < 1e-4);
}

TEST_CASE_METHOD(SftRun, "check shows what sft learns, and mistakes are named") {
  CHECK_THAT(succeed({"check", "sft.yaml"}).out,
             ContainsSubstring("data.train: 10 examples") && ContainsSubstring("steps: 3\n") &&
                 ContainsSubstring("learnt: '1' and a stop token") && !ContainsSubstring("generator"));
  CHECK_THAT(succeed({"check", "sft.yaml", "rollout.temperature=0.5"}).err,
             ContainsSubstring("rollout.temperature: has no effect"));
  const auto refusal = [&](const Texts& arguments) {
    const Result result = troupe(arguments);
    CHECK(result.status == 2);
    return result.err;
  };
  CHECK_THAT(refusal({"check", "sft.yaml", "sft.max_tokens=2"}), ContainsSubstring("rows.jsonl"));
  CHECK_THAT(refusal({"check", "sft.yaml", "sft.max_tokens=65"}), ContainsSubstring("give at most 64"));

  succeed(sft({"sft.epochs=2"}));
  CHECK_THAT(refusal(sft({"sft={epochs: 3, batch_size: 2}"})), ContainsSubstring("sft.batch_size: is 2 but was 4"));
  CHECK_THAT(refusal(sft({"sft.epochs=1"})), ContainsSubstring("sft.epochs: "));
  CHECK_THAT(refusal(resume(9)), ContainsSubstring("holds a run whose run.kind is sft"));
}

TEST_CASE_METHOD(SftRun, "sft whose loss is not finite fails, and saves no such weights") {
  const Result result = troupe(sft({"sft.epochs=100", "policy.lr=1e30"}));
  CHECK(result.status == 1);
  CHECK_THAT(result.err, ContainsSubstring("the policy failed") && ContainsSubstring("not finite"));
  CHECK_FALSE(fs::exists(store));
}

}  // namespace
}  // namespace troupe::testing
