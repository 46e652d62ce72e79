#include "actors/cluster/membership.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <stdexcept>
#include <utility>

#include "engines/support/host_name.h"

namespace troupe {
namespace {

using State = Node::State;

/// How long a lost connection waits for the launcher, which can tell why the process ended.
constexpr double exit_report_seconds = 1.5;
constexpr double unresponsive_seconds = 2.0;

/// The first restart is at once. Later ones give whatever went wrong time to pass.
double restart_delay(std::int64_t strikes) {
  return std::min(30.0, 2.0 * static_cast<double>((strikes - 1) * (strikes - 1)));
}

bool is_trainer(const WorkerSlot& slot) {
  return slot.role == role::policy || slot.role == role::critic || slot.role == role::teacher;
}

const char* state_name(const Node& node) {
  if (node.state == State::gone) return "exited";
  if (node.state != State::ready) return node.was_ready ? "restarting" : "starting";
  return node.disconnected || node.timer > unresponsive_seconds ? "unresponsive" : "running";
}

}  // namespace

bool Node::trains() const {
  return std::ranges::any_of(plan.slots, is_trainer);
}

Membership::Membership(const std::vector<NodePlan>& plans, SupervisionLimits limits, Launcher& launcher,
                       Listener& listener)
    : limits_(limits), launcher_(&launcher), listener_(&listener) {
  for (const NodePlan& plan : plans)
    nodes_[plan.name] = {.plan = plan, .host = plan.host.empty() ? host_name() : plan.host};
}

void Membership::advance(double seconds) {
  for (const NodeExit& exit : launcher_->take_exits()) {
    Node& node = nodes_.at(exit.name);
    if (node.state != State::due) lose(node, exit.cause);
  }
  for (Node& node : nodes_ | std::views::values) {
    node.timer += seconds;
    // A save or an export may still wait for a trainer.
    if (!closed_ || (node.id != 0 && node.trains())) check_timer(node);
  }
}

void Membership::check_timer(Node& node) {
  if (node.state == State::due && node.timer >= 0.0) {
    node.state = State::launched;
    node.timer = 0.0;
    try {
      launcher_->start(node.plan, ++node.launches);
    } catch (const std::exception& error) {
      lose(node, error.what());
    }
  } else if (node.state == State::launched) {
    if (launcher_->starts_nodes() && node.timer > limits_.join_timeout_seconds) {
      lose(node,
           fmt::format("it did not reach the controller within {} s of its launch", limits_.join_timeout_seconds));
    }
  } else if (node.id != 0 && node.disconnected) {
    if (node.timer > exit_report_seconds) lose(node, "its connection closed");
  } else if (node.id != 0 && node.timer > limits_.silence_timeout_seconds) {
    lose(node, fmt::format("it has been silent for {} s", limits_.silence_timeout_seconds));
  }
}

const Node& Membership::join(const Join& join) {
  Node& node = place_of(join);
  if (node.id != 0) lose(node, "another process has taken its name");
  if (closed_) throw std::runtime_error("the run is over");
  node.state = State::loading;
  node.id = ++last_id_;
  node.host = node.plan.host.empty() || node.plan.host.starts_with('#') ? join.host : node.plan.host;
  node.pid = join.pid;
  node.timer = 0.0;
  names_[node.id] = node.plan.name;
  return node;
}

Node& Membership::place_of(const Join& join) {
  if (join.name.empty()) {
    std::int64_t rank = 0;
    for (const Node& node : nodes_ | std::views::values) {
      rank += std::ranges::count(node.plan.slots, std::string(role::generator), &WorkerSlot::role);
    }
    const std::string name = fmt::format("{}-{}", role::generator, rank);
    return nodes_[name] = {.plan = {.name = name, .slots = {{.role = role::generator, .rank = rank}}},
                           .planned = false};
  }
  const auto found = nodes_.find(join.name);
  if (found == nodes_.end() || !found->second.planned) {
    throw std::runtime_error("the run has no node '" + join.name + "'; to add a generator, give --role generator");
  }
  Node& node = found->second;
  if (launcher_->starts_nodes() && (node.state != State::launched || join.launch != node.launches)) {
    throw std::runtime_error("the launcher has started another process as '" + join.name + "'");
  }
  return node;
}

const Node* Membership::mark_ready(std::int64_t id) {
  Node* node = mutable_node(id);
  if (node == nullptr) return nullptr;
  if (node->was_ready || !node->planned) spdlog::info("{} on {} is ready", node->plan.name, node->host);
  node->state = State::ready;
  node->was_ready = true;
  return node;
}

const Node* Membership::record_heartbeat(const Heartbeat& heartbeat) {
  Node* node = mutable_node(heartbeat.node);
  if (node == nullptr) return nullptr;
  node->timer = 0.0;
  node->work = heartbeat.workers;
  ++node->heartbeats;
  return node;
}

void Membership::disconnect(std::int64_t id) {
  Node* node = mutable_node(id);
  if (node == nullptr) return;
  node->disconnected = true;
  node->timer = 0.0;
  if (!node->planned || !launcher_->starts_nodes()) lose(*node, "its connection closed");
}

void Membership::lose(std::int64_t id, const std::string& cause) {
  if (Node* node = mutable_node(id)) lose(*node, cause);
}

void Membership::lose(Node& node, const std::string& cause) {
  if (closed_ || !node.planned) {
    if (!closed_) spdlog::info("{} on {} has left: {}", node.plan.name, node.host, cause);
    restart(node, cause, 0.0);
    node.state = State::gone;
    return;
  }
  const auto trainer = std::ranges::find_if(node.plan.slots, is_trainer);
  const Failure failure{.role = (node.trains() ? *trainer : node.plan.slots.front()).role,
                        .cause = node.plan.name + (node.was_ready ? ": " : " could not start: ") + cause,
                        .host = node.host};
  if (node.was_ready && node.strikes >= limits_.max_restarts && is_covered(node)) {
    spdlog::warn("lost {} on {}: {}; its restarts are spent, and the run goes on without it", node.plan.name, node.host,
                 cause);
    restart(node, cause, 0.0);
    node.state = State::gone;
    return;
  }
  if (!strike(node, failure)) return;
  spdlog::warn("lost {} on {}: {}; starting {} again", node.plan.name, node.host, cause,
               node.trains() ? "the trainers" : "it");
  if (node.trains()) {
    restart_trainers(failure, restart_delay(node.strikes));
  } else {
    restart(node, cause, restart_delay(node.strikes));
  }
}

/// Whether other ready nodes have each of this node's roles.
bool Membership::is_covered(const Node& node) const {
  return !node.trains() && std::ranges::all_of(node.plan.slots, [&](const WorkerSlot& slot) {
    return std::ranges::any_of(nodes_ | std::views::values, [&](const Node& other) {
      return &other != &node && other.planned && other.state == State::ready &&
             std::ranges::count(other.plan.slots, slot.role, &WorkerSlot::role) > 0;
    });
  });
}

void Membership::lose_trainers(const Failure& cause) {
  Node& first = std::ranges::find_if(nodes_, [](const auto& entry) { return entry.second.trains(); })->second;
  if (closed_ || !strike(first, cause)) return;
  spdlog::warn("{}; starting the trainers again", cause.cause);
  restart_trainers(cause, restart_delay(first.strikes));
}

/// Returns false, having failed the run, if the node may not be started again.
bool Membership::strike(Node& node, const Failure& cause) {
  if (node.strikes++ == 0) node.first_cause = cause.cause;
  if (node.was_ready && node.strikes <= limits_.max_restarts) return true;
  Failure failure = cause;
  if (node.strikes > 1) {
    failure.cause = fmt::format("{} (restarted {} times in vain, which is cluster.max_restarts; then {})",
                                node.first_cause, node.strikes - 1, cause.cause);
  }
  fail(failure);
  lose(node, cause.cause);
  return false;
}

void Membership::restart(Node& node, const std::string& reason, double delay) {
  if (names_.erase(node.id) > 0) listener_->on_gone(node, reason);
  if (node.planned) launcher_->kill(node.plan.name);
  if (node.planned && !closed_) ++node.restarts;
  node.state = State::due;
  node.timer = -delay;
  node.id = node.pid = node.heartbeats = 0;
  node.disconnected = false;
  node.work.clear();
}

void Membership::restart_trainers(const Failure& cause, double delay) {
  listener_->on_trainers_lost(cause);
  for (Node& node : nodes_ | std::views::values) {
    if (node.trains()) restart(node, "the trainers are starting again, after " + cause.cause, delay);
  }
}

void Membership::fail(const Failure& cause) {
  closed_ = true;
  listener_->on_failure(cause);
}

void Membership::note_version(Version version) {
  if (version <= furthest_) return;
  furthest_ = version;
  for (Node& node : nodes_ | std::views::values) {
    // A node that keeps dying as it starts gets no credit for the others' progress.
    if (node.state == State::ready && !node.disconnected) node.strikes = 0;
  }
}

bool Membership::is_ready() const {
  return std::ranges::all_of(nodes_ | std::views::values, [](const Node& node) {
    return node.trains() ? node.state == State::ready && !node.disconnected : node.was_ready || !node.planned;
  });
}

std::string Membership::awaited() const {
  constexpr std::size_t max_listed = 8;
  std::vector<std::string> late;
  for (const Node& node : nodes_ | std::views::values) {
    if (node.state == State::ready || node.state == State::gone) continue;
    const char* doing = node.state == State::loading ? "loading" : "not started or not yet in touch";
    late.push_back(fmt::format("{} on {} ({})", node.plan.name, node.host, doing));
  }
  const std::size_t all = late.size();
  late.resize(std::min(all, max_listed));
  return fmt::format("{}{}", fmt::join(late, ", "),
                     all > max_listed ? fmt::format(" and {} more", all - max_listed) : "");
}

const Node* Membership::find(std::int64_t id) const {
  const auto name = names_.find(id);
  return name == names_.end() ? nullptr : &nodes_.at(name->second);
}

Node* Membership::mutable_node(std::int64_t id) {
  return const_cast<Node*>(find(id));
}

std::vector<WorkerStatus> Membership::workers() const {
  std::vector<WorkerStatus> workers;
  for (const Node& node : nodes_ | std::views::values) {
    for (std::size_t index = 0; index < node.plan.slots.size(); ++index) {
      workers.push_back({.role = node.plan.slots[index].role,
                         .rank = node.plan.slots[index].rank,
                         .host = node.host,
                         .pid = node.pid,
                         .state = state_name(node),
                         .restarts = node.restarts,
                         .work = index < node.work.size() ? node.work[index] : RoleStatus{}});
    }
  }
  std::ranges::sort(workers, {}, [](const WorkerStatus& worker) { return std::tie(worker.role, worker.rank); });
  return workers;
}

}  // namespace troupe
