#include "actors/cluster/supervisor.h"

#include <caf/actor_system.hpp>
#include <caf/response_promise.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "actors/cluster/broadcast.h"
#include "actors/cluster/membership.h"
#include "actors/cluster/network_actor_system.h"
#include "actors/cluster/node_services.h"
#include "actors/cluster/pools.h"
#include "actors/runtime/protocol.h"
#include "engines/support/stopwatch.h"

namespace troupe {
namespace {

constexpr std::chrono::milliseconds tick{100};
/// Time in which this process did not run must not count as the nodes' silence.
constexpr double longest_tick_seconds = 0.5;
constexpr double first_notice_seconds = 20.0;

class Supervisor final : public SupervisorActor::base, private Membership::Listener {
 public:
  Supervisor(caf::actor_config& config, SupervisorSettings settings)
      : SupervisorActor::base(config), settings_(std::move(settings)) {}

  behavior_type make_behavior() override {
    generators_ = spawn_generator_pool(system(), settings_.generator_capacity);
    rewards_ = spawn_reward_pool(system(), settings_.reward_capacity);
    proxy_ = spawn_broadcast_proxy(system(), SupervisorActor(this));
    services_ = spawn_node_services(system(), settings_.workers);
    set_down_handler([this](const caf::down_msg& down) {
      const auto found = std::ranges::find_if(
          processes_, [&](const auto& entry) { return entry.second.agent.address() == down.source; });
      if (found != processes_.end()) membership_->disconnect(found->first);
    });
    return {
        [](Hello, std::int64_t version) { return greet(version); },
        [this](const Join& join, const NodeHandle& agent) { return admit(join, agent); },
        [this](Ready ready, const NodeActors& actors) { add_workers(ready.node, actors); },
        [this](const Heartbeat& heartbeat) -> caf::result<Done> {
          if (membership_->record_heartbeat(heartbeat) != nullptr) return Done{};
          return to_error({.cause = "the controller has given this node up"});
        },
        [this](const NodeFailure& failure) {
          if (!failure.signalled || !is_stopping()) membership_->lose(failure.node, failure.cause);
        },
        [this](SetEntry& entry) {
          if (membership_->find(entry.node) != nullptr) send(services_, std::move(entry));
        },
        [this](GetEntry& entry) { return delegate(services_, std::move(entry)); },
        [this](FileRequest& file) { return delegate(services_, std::move(file)); },
        [this](const Delivery& delivery) { return delegate(proxy_, delivery); },
        [this](LaunchNodes& launch) { start(std::move(launch.launcher)); },
        [this](const AwaitRoles&) { return await_roles(); },
        [this](const DiagnoseFailure& question) { return diagnose(question.failure); },
        [this](const ReleaseNodes& release) { return release_nodes(release.all); },
        [this](const Installed& published) { membership_->note_version(published.version); },
        [this](const Failure& failure) { on_failure(failure); },
        [this](Tick) { advance(); },
    };
  }

  void on_exit() override {
    end_roles(caf::exit_reason::user_shutdown);
    send_exit(std::exchange(proxy_, nullptr), caf::exit_reason::user_shutdown);
    send_exit(std::exchange(services_, nullptr), caf::exit_reason::user_shutdown);
    generators_ = nullptr;
    rewards_ = nullptr;
    processes_.clear();
    membership_.reset();
    launcher_.reset();
  }

 private:
  struct Process {
    NodeHandle agent;
    NodeActors actors;
    std::int64_t heartbeats_at_failure = -1;
  };

  void start(std::shared_ptr<Launcher> launcher) {
    launcher_ = std::move(launcher);
    membership_.emplace(settings_.nodes, settings_.limits, *launcher_, static_cast<Membership::Listener&>(*this));
    advance();
  }

  void advance() {
    membership_->advance(std::min(longest_tick_seconds, std::exchange(since_tick_, {}).seconds()));
    report_workers();
    explain_wait();
    delayed_send(this, tick, Tick{});
  }

  [[nodiscard]] bool is_stopping() const {
    return membership_->is_closed() || (settings_.live != nullptr && settings_.live->status().state == "stopping");
  }

  void report_workers() {
    if (settings_.live == nullptr) return;
    settings_.live->update([workers = membership_->workers()](RunStatus& status) {
      std::erase_if(status.workers, [](const WorkerStatus& worker) { return worker.role != role::controller; });
      status.workers.insert(status.workers.end(), workers.begin(), workers.end());
    });
  }

  /// Until the roles are ready there is no controller, whose watcher explains any other stall.
  void explain_wait() {
    if (policy_ || failure_ || membership_->is_ready()) {
      starting_ = {};
      next_notice_seconds_ = first_notice_seconds;
      return;
    }
    if (starting_.seconds() < first_notice_seconds) return;
    const std::string text =
        fmt::format("for {:.0f} s the controller has been waiting for {}", starting_.seconds(), membership_->awaited());
    if (settings_.live != nullptr) settings_.live->update([&](RunStatus& status) { status.stall = text; });
    if (starting_.seconds() < next_notice_seconds_) return;
    next_notice_seconds_ *= 2;
    spdlog::warn(text);
  }

  caf::result<Assignment> admit(const Join& join, const NodeHandle& agent) {
    try {
      if (!membership_) throw std::runtime_error("the run has not begun");
      const Node& node = membership_->join(join);
      processes_[node.id].agent = agent;
      monitor(agent);
      Assignment assignment{.node = node.id, .config = settings_.config, .nodes_on_host = node.plan.nodes_on_host};
      for (const WorkerSlot& slot : node.plan.slots) {
        WorkerSpec& worker = assignment.workers.emplace_back(settings_.workers.at(slot.role));
        worker.rank = slot.rank;
        worker.devices = slot.devices;
      }
      return assignment;
    } catch (const std::exception&) {
      return to_error(role::controller, std::current_exception());
    }
  }

  void add_workers(std::int64_t id, const NodeActors& actors) {
    const Node* node = membership_->mark_ready(id);
    if (node == nullptr) return;
    if (actors.generator) {
      send(generators_, Member{id}, GeneratorActor(actors.generator));
      send(proxy_, Recipient{.node = id, .host = node->host}, actors.generator);
    }
    if (actors.reward) send(rewards_, Member{id}, actors.reward);
    if (actors.broadcaster) send(proxy_, Subscribe{}, actors.broadcaster);
    processes_.at(id).actors = actors;
  }

  ClusterStatus await_roles() {
    if (failure_ || !membership_->is_ready()) return {.settled = failure_.has_value(), .failure = failure_};
    report_workers();  // A first step can end before the next tick.
    trainers_lost_ = false;
    if (const auto ranks = ranks_of(role::policy, &NodeActors::policy); !ranks.empty()) {
      policy_ = spawn_policy_group(system(), ranks, settings_.layouts.at(role::policy));
    }
    if (const auto ranks = ranks_of(role::critic, &NodeActors::critic); !ranks.empty()) {
      critic_ = spawn_trainer_group(system(), ranks, settings_.layouts.at(role::critic));
    }
    if (const auto ranks = ranks_of(role::teacher, &NodeActors::teacher); !ranks.empty()) {
      teacher_ = spawn_trainer_group(system(), ranks, settings_.layouts.at(role::teacher));
    }
    return {.settled = true,
            .actors = {.broadcaster = proxy_,
                       .generator = generators_,
                       .reward = rewards_,
                       .policy = policy_,
                       .critic = critic_,
                       .teacher = teacher_},
            .incarnation = incarnation_};
  }

  template <class Handle>
  std::vector<Handle> ranks_of(const char* role, Handle NodeActors::* actor) const {
    std::vector<Handle> ranks;
    for (const auto& [id, process] : processes_) {
      const std::vector<WorkerSlot>& slots = membership_->find(id)->plan.slots;
      const auto slot = std::ranges::find(slots, std::string(role), &WorkerSlot::role);
      if (slot == slots.end()) continue;
      ranks.resize(std::max(ranks.size(), static_cast<std::size_t>(slot->rank) + 1));
      ranks[slot->rank] = process.actors.*actor;
    }
    return ranks;
  }

  /// One rank's error may only be the result of another rank's death. So this waits for fresh heartbeats from every
  /// trainer.
  ClusterStatus diagnose(const Failure& failure) {
    if (!failure_ && !trainers_lost_) {
      bool all_live = true;
      for (auto& [id, process] : processes_) {
        const Node& node = *membership_->find(id);
        if (process.heartbeats_at_failure < 0) process.heartbeats_at_failure = node.heartbeats;
        if (node.trains() && node.heartbeats < process.heartbeats_at_failure + 2) all_live = false;
      }
      if (!all_live) return {};
      if (failure.kind == FailureKind::transfer) membership_->lose_trainers(failure);
    }
    return {.settled = true, .can_recover = !failure_ && trainers_lost_, .failure = failure_};
  }

  ClusterStatus release_nodes(bool all) {
    membership_->close();
    bool settled = true;
    for (const auto& [id, process] : processes_) {
      const Node& node = *membership_->find(id);
      if (node.disconnected || (node.trains() && !all)) continue;
      send(process.agent, Dismissal{});
      settled = false;
    }
    return {.settled = settled};
  }

  void on_gone(const Node& node, const std::string& reason) override {
    const auto process = processes_.extract(node.id);
    send(process.mapped().agent, Dismissal{reason});
    demonitor(process.mapped().agent.address());
    send(generators_, Member{node.id});
    send(rewards_, Member{node.id});
    send(proxy_, Member{node.id});
    if (failure_ && node.trains()) end_trainers(to_error({.role = role::policy, .cause = reason, .host = node.host}));
  }

  void on_trainers_lost(const Failure& cause) override {
    trainers_lost_ = true;
    ++incarnation_;
    send(proxy_, WeightOffer{.incarnation = incarnation_});
    send(services_, ClearEntries{});
    end_trainers(to_error(cause));
    if (settings_.live != nullptr) settings_.live->update([](RunStatus& status) { status.state = "recovering"; });
  }

  void on_failure(const Failure& cause) override {
    if (failure_) return;
    failure_ = cause;
    membership_->close();
    // Healthy trainers stay, so that the run can save.
    if (cause.role == role::generator || cause.role == role::reward || cause.role == role::broadcaster) {
      end_pools(to_error(cause));
    } else {
      end_roles(to_error(cause));
    }
  }

  /// The controller monitors these, and ends for the same reason.
  void end_trainers(const caf::error& reason) {
    if (policy_) send_exit(std::exchange(policy_, nullptr), reason);
    if (critic_) send_exit(std::exchange(critic_, nullptr), reason);
    if (teacher_) send_exit(std::exchange(teacher_, nullptr), reason);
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
  std::optional<Membership> membership_;
  std::map<std::int64_t, Process> processes_;
  Stopwatch since_tick_;
  Stopwatch starting_;
  double next_notice_seconds_ = first_notice_seconds;

  Pool<GeneratorActor> generators_;
  Pool<RewardActor> rewards_;
  PolicyActor policy_;
  CriticActor critic_;
  TeacherActor teacher_;
  BroadcastProxyActor proxy_;
  NodeServicesActor services_;

  std::int64_t incarnation_ = 0;
  bool trainers_lost_ = false;
  std::optional<Failure> failure_;
};

}  // namespace

SupervisorActor spawn_supervisor(caf::actor_system& system, const SupervisorSettings& settings) {
  return system.spawn<Supervisor>(settings);
}

}  // namespace troupe
