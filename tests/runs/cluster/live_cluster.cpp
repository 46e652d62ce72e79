#include "tests/runs/cluster/live_cluster.h"

#include <algorithm>
#include <csignal>
#include <set>
#include <thread>

#include "pipelines/monitor/run_link.h"

namespace troupe::testing {
namespace {

constexpr std::int64_t task_rows = 10;
constexpr std::int64_t prompts_per_step = 4;
constexpr std::int64_t samples_per_prompt = 4;
constexpr std::int64_t max_staleness = 2;

}  // namespace

Texts LiveCluster::arguments(const Texts& overrides) {
  Texts all = tiny({"cluster.launcher=local", "run.steps=1000000", "run.log_samples=tokens", "checkpoint.every=5",
                    "eval.every=7", "reward.kind=length", "rollout.max_new_tokens=12",
                    "rollout.prompts_per_step=" + std::to_string(prompts_per_step),
                    "rollout.samples_per_prompt=" + std::to_string(samples_per_prompt),
                    "rollout.max_staleness=" + std::to_string(max_staleness)});
  for (const std::string& given : overrides) {
    const std::string key = given.substr(0, given.find('=')) + "=";
    std::erase_if(all, [&](const std::string& argument) { return argument.starts_with(key); });
    all.push_back(given);
  }
  return all;
}

void LiveCluster::launch(const Texts& overrides) {
  launcher.emplace(folder.path(), arguments(overrides), setup);
  wait_until([&] { return !processes().empty(); });
}

RunStatus LiveCluster::status() const {
  try {
    return RunLink(folder / "run", std::nullopt).look().status;
  } catch (const std::runtime_error&) {
    return {.state = ""};
  }
}

WorkerStatus LiveCluster::worker(const std::string& role, std::int64_t rank) const {
  for (const WorkerStatus& each : status().workers) {
    if (each.role == role && each.rank == rank) return each;
  }
  return {};
}

void LiveCluster::wait_for(const std::function<bool(const RunStatus&)>& condition) {
  wait_until([&] {
    const bool has_ended = launcher->has_exited();
    if (condition(status())) return true;
    if (has_ended) FAIL(launcher->finish().err);
    std::this_thread::sleep_for(std::chrono::milliseconds(30));  // Each poll costs both ends a handshake.
    return false;
  });
}

void LiveCluster::wait_for_step(std::int64_t step) {
  wait_for([&](const RunStatus& now) { return now.state == "running" && now.step >= step; });
}

void LiveCluster::kill_and_await_restart(const std::string& role) const {
  const std::int64_t victim = worker(role).pid;
  REQUIRE(victim > 0);
  ::kill(static_cast<pid_t>(victim), SIGKILL);
  wait_until([&] {
    const WorkerStatus now = worker(role);
    return now.pid != victim && now.state == "running";
  });
}

void LiveCluster::stop() {
  succeed({"control", "run", "stop"});
  const Result result = launcher->finish();
  INFO(result.err);
  REQUIRE(result.status == 0);
  CHECK(processes().empty());
}

void LiveCluster::check_history() const {
  std::int64_t steps = 0;
  for (const Json& row : rows("run/metrics.jsonl")) REQUIRE(row.at("step") == ++steps);

  std::map<std::pair<std::int64_t, std::int64_t>, std::multiset<std::int64_t>> groups;
  std::map<std::int64_t, std::int64_t> per_step;
  for (const Json& sample : rows("run/samples.jsonl")) {
    const std::int64_t step = sample.at("step");
    ++per_step[step];
    groups[{sample.at("epoch"), sample.at("row")}].insert(sample.at("sample").get<std::int64_t>());
    const std::vector<std::int64_t> versions = sample.at("versions");
    REQUIRE(std::ranges::is_sorted(versions));
    REQUIRE(versions.back() <= step - 1);
    REQUIRE(versions.front() >= step - 1 - max_staleness);
  }
  REQUIRE(std::ssize(per_step) == steps);
  for (const auto& [step, count] : per_step) REQUIRE(count == prompts_per_step * samples_per_prompt);

  // In order, the groups fill each epoch before the next begins.
  std::int64_t position = 0;
  for (const auto& [place, samples] : groups) {
    REQUIRE(place.first == position++ / task_rows);
    REQUIRE(samples == std::multiset<std::int64_t>{0, 1, 2, 3});
  }
}

}  // namespace troupe::testing
