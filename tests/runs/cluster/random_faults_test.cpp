#include <sched.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "engines/support/random.h"
#include "pipelines/monitor/run_state.h"
#include "tests/helpers/hosts.h"
#include "tests/runs/cluster/live_cluster.h"

namespace troupe::testing {
namespace {

constexpr std::int64_t run_steps = 150;

std::uint64_t setting(const char* variable, std::uint64_t otherwise) {
  const char* value = std::getenv(variable);
  return value == nullptr ? otherwise : std::stoull(value);
}

/// Hosts with an sshd each. Meanwhile this thread is on the controller's network, to ask for the status.
class SshHosts {
 public:
  SshHosts() {
    const std::string path = fmt::format("/proc/{}/ns/net", hosts.processes("head").front());
    REQUIRE(::setns(Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC), "open").get(), CLONE_NEWNET) == 0);
  }
  ~SshHosts() { ::setns(own_network_.get(), CLONE_NEWNET); }
  SshHosts(const SshHosts&) = delete;
  SshHosts& operator=(const SshHosts&) = delete;

  Hosts hosts;
  const Texts ssh_options = hosts.start_sshd();

 private:
  Descriptor own_network_{::open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC), "open"};
};

/// One run, harmed at random until it ends or has had its share of faults.
class HarmedRun : LiveCluster {
 public:
  HarmedRun(std::uint64_t seed, const SshHosts* network, std::map<std::string, int>& tally)
      : seed_(seed), network_(network), tally_(tally) {
    if (network_ != nullptr) setup = network_->hosts.enter("head");
  }

  /// Returns how many faults it suffered.
  std::uint64_t finish_despite(std::uint64_t most_faults) {
    launch(overrides());
    wait_for_step(0);
    std::uint64_t faults = 0;
    while (faults < most_faults && wait_for_a_moment()) faults += harm() ? 1 : 0;

    const Result result = launcher->finish();
    INFO(result.err);
    REQUIRE(result.status == 0);
    wait_until([&] { return processes().empty(); });
    REQUIRE(rows("run/metrics.jsonl").back().at("step") == run_steps);
    check_history();
    return faults;
  }

 private:
  std::uint64_t draw(std::uint64_t choices) { return random_bits({seed_, ++draws_}) % choices; }

  [[nodiscard]] Texts overrides() const {
    Texts all = {"--resume",
                 "run.steps=" + std::to_string(run_steps),
                 "run.seed=" + std::to_string(seed_),
                 "algorithm.advantage=gae",
                 "generator.workers=2",
                 "policy.workers=2",
                 "cluster.max_restarts=20",
                 "cluster.silence_timeout_seconds=2"};
    if (network_ == nullptr) return all;
    all.insert(all.end(),
               {"cluster.launcher=ssh", "cluster.ssh_options=" + Json(network_->ssh_options).dump(),
                "cluster.setup=cd " + folder.path().string(), "cluster.pools.both.hosts=[n1, n2]",
                "cluster.pools.one.hosts=[n2]", "cluster.place={policy: both, generator: both, reward: one}"});
    return all;
  }

  /// Some steps later, or at once, and so during the recovery from the last fault. False once the run has ended.
  bool wait_for_a_moment() {
    const auto later = static_cast<std::int64_t>(draw(6));
    if (later > 0) wait_for([&](const RunStatus& now) { return now.step >= std::min(run_steps, furthest_ + later); });
    std::this_thread::sleep_for(std::chrono::milliseconds(draw(later > 0 ? 30 : 1000)));
    furthest_ = std::max(furthest_, status().step);
    return !has_ended(status().state);
  }

  /// Some cuts heal before anyone is given up.
  void cut_link() {
    const std::string host = draw(2) == 0 ? "n1" : "n2";
    ++tally_["cut a link"];
    network_->hosts.cut(host);
    std::this_thread::sleep_for(std::chrono::milliseconds(draw(6000)));
    network_->hosts.restore(host);
  }

  bool harm() {
    if (network_ != nullptr && draw(2) == 0) {
      cut_link();
      return true;
    }
    std::vector<WorkerStatus> workers = status().workers;
    std::erase_if(workers, [](const WorkerStatus& each) { return each.pid == 0; });
    if (workers.empty()) return false;
    const WorkerStatus& victim = workers[draw(workers.size())];
    const std::vector<pid_t> alive = processes();
    if (std::ranges::find(alive, victim.pid) == alive.end()) return false;

    const bool freezes = draw(3) == 0;
    ++tally_[(freezes ? "froze " : "killed ") + victim.role];
    ::kill(static_cast<pid_t>(victim.pid), freezes ? SIGSTOP : SIGKILL);
    if (victim.role != role::controller) return true;

    if (freezes) {
      // For the longer times, the nodes give the controller up and exit.
      std::this_thread::sleep_for(std::chrono::milliseconds(draw(7000)));
      launcher->signal(SIGCONT);
    } else {
      launcher.reset();
      wait_until([&] { return processes().empty(); });
      launch(overrides());
      // A node that cannot start the first time rightly ends the launch, so harm waits until they all have.
      wait_for([&](const RunStatus& now) {
        const auto controller = std::ranges::find(now.workers, victim.role, &WorkerStatus::role);
        return now.state != "starting" && controller != now.workers.end() && controller->pid != victim.pid;
      });
    }
    return true;
  }

  std::uint64_t seed_;
  const SshHosts* network_;
  std::map<std::string, int>& tally_;
  std::uint64_t draws_ = 0;
  std::int64_t furthest_ = 0;
};

void inflict(std::uint64_t faults_in_ci, const SshHosts* network) {
  std::map<std::string, int> tally;
  std::uint64_t left = setting("TROUPE_FAULTS", faults_in_ci);
  for (std::uint64_t seed = setting("TROUPE_FAULT_SEED", 1); left > 0; ++seed) {
    CAPTURE(seed);
    const std::uint64_t faults = HarmedRun(seed, network, tally).finish_despite(left);
    std::cout << "seed " << seed << " finished despite " << faults << " faults\n" << std::flush;
    left -= faults;
  }
  for (const auto& [fault, count] : tally) std::cout << fault << ": " << count << '\n';
}

TEST_CASE("faults: local runs finish with an exact history, whichever role is killed or frozen") {
  inflict(8, nullptr);
}

TEST_CASE("faults: so do runs on several hosts, whose links are cut too") {
  const SshHosts network;
  inflict(4, &network);
}

}  // namespace
}  // namespace troupe::testing
