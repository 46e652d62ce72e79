#include "pipelines/cluster/supervisor.h"

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/response_promise.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "actors/cluster/courier.h"
#include "actors/cluster/network_stage.h"
#include "actors/cluster/pools.h"
#include "actors/runtime/failed_transfer.h"
#include "actors/runtime/stopwatch.h"
#include "actors/runtime/tick.h"
#include "pipelines/cluster/node_services.h"
#include "pipelines/cluster/roster.h"

namespace troupe {
namespace {

constexpr std::chrono::milliseconds tick{100};
/// Time in which this process did not run must not count as the nodes' silence.
constexpr double longest_tick_seconds = 0.5;
constexpr double first_notice_seconds = 20.0;

class Supervisor final : public caf::event_based_actor, private Roster::Listener {
 public:
  Supervisor(caf::actor_config& config, SupervisorSettings settings)
      : caf::event_based_actor(config), settings_(std::move(settings)) {}

  caf::behavior make_behavior() override {
    generators_ = spawn_generator_pool(system(), settings_.generator_capacity);
    rewards_ = spawn_reward_pool(system(), settings_.reward_capacity);
    courier_ = spawn_courier(system(), caf::actor_cast<caf::actor>(this));
    services_ = spawn_node_services(system(), settings_.parts);
    set_down_handler([this](const caf::down_msg& down) {
      const auto found =
          std::ranges::find_if(processes_, [&](const auto& entry) { return entry.second.agent == down.source; });
      if (found != processes_.end()) roster_->disconnect(found->first);
    });
    return {
        [this](Begin& begin) { start(std::move(begin.launcher)); },
        [this](Tick) { advance(); },
        [](Hello, std::int64_t version) { return greet(version); },
        [this](const Join& join, const caf::actor& agent) { return admit(join, agent); },
        [this](Ready ready, std::vector<caf::actor>& parts) { seat(ready.node, std::move(parts)); },
        [this](const Heartbeat& heartbeat) -> caf::result<Done> {
          if (roster_->hear(heartbeat) != nullptr) return Done{};
          return to_error({.cause = "the controller has given this node up"});
        },
        [this](const NodeFailure& failure) {
          if (!failure.signalled || !is_stopping()) roster_->lose(failure.node, failure.cause);
        },
        [this](SetEntry& entry) {
          if (roster_->find(entry.node) != nullptr) send(services_, std::move(entry));
        },
        [this](GetEntry& entry) { return delegate(services_, std::move(entry)); },
        [this](FileRequest& file) { return delegate(services_, std::move(file)); },
        [this](const Delivery& delivery) { return delegate(courier_, delivery); },
        [this](const Installed& published) { roster_->note_version(published.version); },
        [this](const Failure& failure) { on_failure(failure); },
        [this](const Assemble&) { return assemble(); },
        [this](const Inquire& inquiry) { return inquire(inquiry.failure); },
        [this](const Release& release) { return release_nodes(release.all); },
    };
  }

  void on_exit() override {
    end_roles(caf::exit_reason::user_shutdown);
    for (caf::actor* helper : {&courier_, &services_})
      send_exit(std::exchange(*helper, nullptr), caf::exit_reason::user_shutdown);
    generators_ = nullptr;
    rewards_ = nullptr;
    processes_.clear();
    roster_.reset();
    launcher_.reset();
  }

 private:
  struct Process {
    caf::actor agent;
    std::vector<caf::actor> parts;
    std::int64_t heartbeats_at_inquiry = -1;
  };

  void start(std::shared_ptr<Launcher> launcher) {
    launcher_ = std::move(launcher);
    roster_.emplace(settings_.nodes, settings_.cluster, *launcher_, static_cast<Roster::Listener&>(*this));
    advance();
  }

  void advance() {
    roster_->advance(std::min(longest_tick_seconds, std::exchange(since_tick_, {}).seconds()));
    report_workers();
    explain_wait();
    delayed_send(this, tick, Tick{});
  }

  [[nodiscard]] bool is_stopping() const {
    return roster_->is_closed() || (settings_.live != nullptr && settings_.live->status().state == "stopping");
  }

  void report_workers() {
    if (settings_.live == nullptr) return;
    settings_.live->update([workers = roster_->workers()](RunStatus& status) {
      std::erase_if(status.workers, [](const WorkerStatus& worker) { return worker.role != role::controller; });
      status.workers.insert(status.workers.end(), workers.begin(), workers.end());
    });
  }

  /// Until the roles are assembled there is no controller, whose watcher explains any other stall.
  void explain_wait() {
    if (policy_ || failure_ || roster_->is_ready()) {
      assembling_ = {};
      next_notice_seconds_ = first_notice_seconds;
      return;
    }
    if (assembling_.seconds() < first_notice_seconds) return;
    const std::string text =
        fmt::format("for {:.0f} s the controller has been waiting for {}", assembling_.seconds(), roster_->awaited());
    if (settings_.live != nullptr) settings_.live->update([&](RunStatus& status) { status.stall = text; });
    if (assembling_.seconds() < next_notice_seconds_) return;
    next_notice_seconds_ *= 2;
    spdlog::warn(text);
  }

  caf::result<Assignment> admit(const Join& join, const caf::actor& agent) {
    try {
      if (!roster_) throw std::runtime_error("the run has not begun");
      const Node& node = roster_->join(join);
      processes_[node.id].agent = agent;
      monitor(agent);
      Assignment assignment{.node = node.id, .config = settings_.config, .nodes_on_host = node.plan.nodes_on_host};
      for (const Seat& seat : node.plan.seats) {
        Part& part = assignment.parts.emplace_back(settings_.parts.at(seat.role));
        part.rank = seat.rank;
        part.devices = seat.devices;
      }
      return assignment;
    } catch (const std::exception&) {
      return to_error(role::controller, std::current_exception());
    }
  }

  void seat(std::int64_t id, std::vector<caf::actor> parts) {
    const Node* node = roster_->mark_ready(id);
    if (node == nullptr) return;
    for (std::size_t index = 0; index < node->plan.seats.size(); ++index) {
      const std::string& role = node->plan.seats[index].role;
      const caf::actor& actor = parts.at(index);
      if (role == role::generator) {
        send(generators_, Member{id}, caf::actor_cast<GeneratorActor>(actor));
        send(courier_, Recipient{.node = id, .host = node->host}, actor);
      } else if (role == role::reward) {
        send(rewards_, Member{id}, caf::actor_cast<RewardActor>(actor));
      } else if (role == role::broadcaster) {
        send(courier_, Subscribe{}, actor);
      }
    }
    processes_.at(id).parts = std::move(parts);
  }

  Muster assemble() {
    if (failure_ || !roster_->is_ready()) return {.settled = failure_.has_value(), .failure = failure_};
    report_workers();  // A first step can end before the next tick.
    trainers_lost_ = false;
    policy_ = group_of(role::policy);
    critic_ = group_of(role::critic);
    return {.settled = true,
            .cast = {.broadcaster = caf::actor_cast<BroadcasterActor>(courier_),
                     .generator = generators_,
                     .reward = rewards_,
                     .policy = policy_,
                     .critic = critic_,
                     .incarnation = incarnation_}};
  }

  PolicyActor group_of(const char* role) {
    std::vector<PolicyActor> ranks;
    for (const auto& [id, process] : processes_) {
      const std::vector<Seat>& seats = roster_->find(id)->plan.seats;
      const auto seat = std::ranges::find(seats, std::string(role), &Seat::role);
      if (seat == seats.end()) continue;
      ranks.resize(std::max(ranks.size(), static_cast<std::size_t>(seat->rank) + 1));
      ranks[seat->rank] = caf::actor_cast<PolicyActor>(process.parts.at(seat - seats.begin()));
    }
    return ranks.empty() ? PolicyActor() : spawn_trainer_group(system(), ranks, settings_.layouts.at(role));
  }

  /// A rank's error may be only the echo of another's death. So every trainer must first show that it lives.
  Muster inquire(const Failure& failure) {
    if (!failure_ && !trainers_lost_) {
      bool all_live = true;
      for (auto& [id, process] : processes_) {
        const Node& node = *roster_->find(id);
        if (process.heartbeats_at_inquiry < 0) process.heartbeats_at_inquiry = node.heartbeats;
        if (node.trains() && node.heartbeats < process.heartbeats_at_inquiry + 2) all_live = false;
      }
      if (!all_live) return {};
      if (failure.cause.find(failed_transfer) != std::string::npos) roster_->lose_trainers(failure);
    }
    return {.settled = true, .can_recover = !failure_ && trainers_lost_, .failure = failure_};
  }

  Muster release_nodes(bool all) {
    roster_->close();
    bool settled = true;
    for (const auto& [id, process] : processes_) {
      const Node& node = *roster_->find(id);
      if (node.disconnected || (node.trains() && !all)) continue;
      send(process.agent, Dismissal{});
      settled = false;
    }
    return {.settled = settled};
  }

  void on_gone(const Node& node, const std::string& reason) override {
    const auto process = processes_.extract(node.id);
    send(process.mapped().agent, Dismissal{reason});
    demonitor(process.mapped().agent);
    send(generators_, Member{node.id});
    send(rewards_, Member{node.id});
    send(courier_, Member{node.id});
    if (failure_ && node.trains()) end_trainers(to_error({.role = role::policy, .cause = reason, .host = node.host}));
  }

  void on_trainers_lost(const Failure& cause) override {
    trainers_lost_ = true;
    ++incarnation_;
    send(courier_, WeightOffer{.incarnation = incarnation_});
    send(services_, ClearEntries{});
    end_trainers(to_error(cause));
    if (settings_.live != nullptr) settings_.live->update([](RunStatus& status) { status.state = "recovering"; });
  }

  void on_failure(const Failure& cause) override {
    if (failure_) return;
    failure_ = cause;
    roster_->close();
    // Trainers that are sound stay, so that the run can save.
    if (cause.role == role::generator || cause.role == role::reward || cause.role == role::broadcaster) {
      end_pools(to_error(cause));
    } else {
      end_roles(to_error(cause));
    }
  }

  /// The controller monitors these, and ends for the same reason.
  void end_trainers(const caf::error& reason) {
    for (PolicyActor* group : {&policy_, &critic_}) {
      if (*group) send_exit(std::exchange(*group, nullptr), reason);
    }
  }

  void end_roles(const caf::error& reason) {
    end_trainers(reason);
    end_pools(reason);
  }

  void end_pools(const caf::error& reason) {
    send_exit(generators_, reason);
    send_exit(rewards_, reason);
  }

  SupervisorSettings settings_;
  std::shared_ptr<Launcher> launcher_;
  std::optional<Roster> roster_;
  std::map<std::int64_t, Process> processes_;
  Stopwatch since_tick_;
  Stopwatch assembling_;
  double next_notice_seconds_ = first_notice_seconds;

  Pool<GeneratorActor> generators_;
  Pool<RewardActor> rewards_;
  PolicyActor policy_;
  PolicyActor critic_;
  caf::actor courier_;
  caf::actor services_;

  std::int64_t incarnation_ = 0;
  bool trainers_lost_ = false;
  std::optional<Failure> failure_;
};

}  // namespace

caf::actor spawn_supervisor(caf::actor_system& system, const SupervisorSettings& settings) {
  return system.spawn<Supervisor>(settings);
}

}  // namespace troupe
