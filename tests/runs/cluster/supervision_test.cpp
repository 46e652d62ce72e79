#include <fmt/format.h>

#include <csignal>

#include "tests/runs/cluster/live_cluster.h"

namespace troupe::testing {
namespace {

TEST_CASE_METHOD(LiveCluster, "a dead worker is started again, and a dead trainer leaves the generators running") {
  launch({"algorithm.advantage=gae"});
  wait_for_step(8);
  for (const std::string role : {"generator", "reward", "broadcaster", "policy", "critic"}) {
    CAPTURE(role);
    const std::int64_t generator = worker("generator").pid;
    kill_and_await_restart(role);
    wait_for_step(status().step + 12);
    CHECK((worker("generator").pid == generator) == (role != "generator"));
  }
  stop();
  check_history();
}

TEST_CASE_METHOD(LiveCluster, "a pause and a new learning rate outlast a rollback") {
  launch({"checkpoint.every=0"});
  wait_for_step(2);
  succeed({"control", "run", "lr", "1e-5"});
  succeed({"control", "run", "pause"});
  wait_for([](const RunStatus& now) { return now.state == "paused"; });
  const std::int64_t victim = worker("policy").pid;
  REQUIRE(victim > 0);
  ::kill(static_cast<pid_t>(victim), SIGKILL);
  wait_for([&](const RunStatus& now) { return now.state == "paused" && now.step <= 1; });
  succeed({"control", "run", "resume"});
  wait_for_step(3);
  stop();
  CHECK(rows("run/metrics.jsonl").back().at("policy/lr") == 1e-5);
}

TEST_CASE_METHOD(LiveCluster, "a run that waits for its nodes can be told to stop") {
  launch({"cluster.launcher=manual"});
  wait_for([](const RunStatus& now) { return now.workers.size() > 1; });
  stop();
}

TEST_CASE_METHOD(LiveCluster, "a run whose restarts are spent exits 1, and names the first cause, role and host") {
  launch({"cluster.max_restarts=0", "policy.workers=2"});
  wait_for_step(11);  // Saving step 10 has waited for the checkpoint of step 5.
  const WorkerStatus victim = worker("policy", 1);
  REQUIRE(victim.pid > 0);
  ::kill(static_cast<pid_t>(victim.pid), SIGKILL);
  const Result result = launcher->finish();
  CHECK(result.status == 1);
  CHECK_THAT(result.err, ContainsSubstring("the policy failed on " + victim.host + ": policy-1"));
  CHECK_THAT(result.out, ContainsSubstring("--resume goes on from"));
  CHECK(processes().empty());
}

TEST_CASE_METHOD(LiveCluster, "a run that loses its only generator for good saves before it fails") {
  launch({"cluster.max_restarts=0", "checkpoint.every=0"});
  wait_for_step(3);
  const std::int64_t victim = worker("generator").pid;
  REQUIRE(victim > 0);
  ::kill(static_cast<pid_t>(victim), SIGTERM);
  const Result result = launcher->finish();
  CHECK(result.status == 1);
  CHECK_THAT(result.err, ContainsSubstring("the generator failed") && ContainsSubstring("it was sent a signal"));
  CHECK_THAT(result.out, ContainsSubstring(fmt::format("step-{:06}\n", rows("run/metrics.jsonl").size())));
  CHECK(processes().empty());
}

TEST_CASE_METHOD(LiveCluster, "a deterministic run that loses its reward's node for good saves before it fails") {
  launch({"cluster.max_restarts=0", "checkpoint.every=0", "run.deterministic=true"});
  wait_for_step(3);
  const std::int64_t victim = worker("reward").pid;
  REQUIRE(victim > 0);
  ::kill(static_cast<pid_t>(victim), SIGKILL);
  const Result result = launcher->finish();
  CHECK(result.status == 1);
  CHECK_THAT(result.err, ContainsSubstring("the reward failed"));
  CHECK_THAT(result.out, ContainsSubstring(fmt::format("step-{:06}\n", rows("run/metrics.jsonl").size())));
}

TEST_CASE_METHOD(LiveCluster, "workers exit when the controller is killed, frozen ones too") {
  launch({});
  wait_for_step(1);
  const std::int64_t frozen = worker("reward").pid;
  REQUIRE(frozen > 0);
  ::kill(static_cast<pid_t>(frozen), SIGSTOP);
  launcher.reset();
  wait_until([&] { return processes().empty(); });
  CHECK(status().state != "running");
}

TEST_CASE_METHOD(LiveCluster, "SIGTERM saves a cluster's run, which resumes with other worker counts") {
  launch({"policy.workers=2", "checkpoint.every=0"});
  wait_for_step(3);
  launcher->signal(SIGTERM);
  CHECK(launcher->finish().status == 75);
  CHECK(processes().empty());
  const std::int64_t saved = status().step;
  CHECK(saved >= 3);
  succeed(arguments({"generator.workers=2", "run.steps=" + std::to_string(saved + 5), "--resume"}));
  check_history();
}

}  // namespace
}  // namespace troupe::testing
