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
#include "tests/runs/cluster/reward_service.h"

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
      : seed_(seed),
        network_(network),
        tally_(tally),
        service_(network == nullptr ? "127.0.0.1" : Hosts::address("head")) {
    setup = network_ == nullptr ? as_job : network_->hosts.enter("head") + " && " + as_job;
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
                 "reward.kind=http",
                 "reward.url=" + service_.url(),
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

  /// Waits some steps, or not at all, so that a fault may come during the recovery from the last one. False once the
  /// run has ended.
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

  void interrupt_service() {
    ++tally_["a reward outage"];
    service_.outage_status = draw(2) == 0 ? 429 : 503;
    std::this_thread::sleep_for(std::chrono::milliseconds(draw(3000)));
    service_.outage_status = 0;
  }

  /// For the longer times, nodes on other hosts give the controller up.
  void suspend() {
    ++tally_["Ctrl-Z"];
    launcher->signal(SIGTSTP);
    wait_until([&] { return launcher->is_suspended() || launcher->has_exited(); });
    std::this_thread::sleep_for(std::chrono::milliseconds(draw(7000)));
    launcher->signal(SIGCONT);
  }

  /// The fault before may have cost the trainers, and then the run must not claim to have saved.
  bool signal_all() {
    // A run that is about to end may no longer handle signals.
    if (status().step > run_steps - 30) return false;
    ++tally_["SIGTERM to every process"];
    for (const pid_t each : processes()) ::kill(each, SIGTERM);
    const Result result = launcher->finish();
    INFO(result.err);
    if (result.status == 75) {
      ++tally_["  of which saved"];
      REQUIRE_THAT(result.out, ContainsSubstring(fmt::format("step-{:06}\n", rows("run/metrics.jsonl").size())));
    } else if (result.status == 1) {
      REQUIRE_THAT(result.err, ContainsSubstring("starting the trainers again"));
    }
    launch_again();
    return true;
  }

  void launch_again() {
    launcher.reset();
    wait_until([&] { return processes().empty(); });
    launch(overrides());
    // A node that cannot start the first time rightly ends the launch, so harm waits until they all have.
    wait_for([&](const RunStatus&) { return launcher->err().find("the controller listens") != std::string::npos; });
    wait_for([](const RunStatus& now) { return now.state == "running" || has_ended(now.state); });
  }

  /// The rarer kinds come first, so that a short test has them too.
  bool harm() {
    constexpr std::uint64_t kinds = 8;
    const std::uint64_t kind = faults_ < 4 ? faults_ : draw(kinds);
    ++faults_;
    if (kind == 0) {
      interrupt_service();
    } else if (kind == 1) {
      suspend();
    } else if (kind == 2) {
      return signal_all();
    } else if (network_ != nullptr && (kind == 3 || draw(2) == 0)) {
      cut_link();
    } else {
      return harm_one_process();
    }
    return true;
  }

  bool harm_one_process() {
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
      // Unlike Ctrl-Z, this gives it no chance to save.
      std::this_thread::sleep_for(std::chrono::milliseconds(draw(7000)));
      launcher->signal(SIGCONT);
    } else {
      launch_again();
    }
    return true;
  }

  std::uint64_t seed_;
  const SshHosts* network_;
  std::map<std::string, int>& tally_;
  RewardService service_;
  std::uint64_t draws_ = 0;
  std::uint64_t faults_ = 0;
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

TEST_CASE("faults: local runs finish with an exact history, whichever role is killed, frozen or signalled") {
  inflict(10, nullptr);
}

TEST_CASE("faults: runs on several hosts finish with an exact history, when links are cut too") {
  const SshHosts network;
  inflict(6, &network);
}

}  // namespace
}  // namespace troupe::testing
