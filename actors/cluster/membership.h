#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "actors/cluster/launcher.h"
#include "messages/cluster.h"
#include "messages/steering.h"
#include "messages/supervision.h"

namespace troupe {

/// As the config's `cluster` section gives them.
struct SupervisionLimits {
  std::int64_t max_restarts = 0;       ///< Restarts of one process with no step completed in between.
  double join_timeout_seconds = 0;     ///< For a launched node to connect. Loading its model may take any time.
  double silence_timeout_seconds = 0;  ///< After which a node counts as dead.
};

/// A node of the cluster's plan, and the process that currently runs it.
struct Node {
  enum class State : std::uint8_t { due, launched, loading, ready, gone };

  NodePlan plan;
  bool planned = true;  ///< False for a generator that a user added.
  State state = State::due;
  std::int64_t launches = 0;
  std::int64_t restarts = 0;
  bool was_ready = false;

  std::int64_t id = 0;  ///< Of the process, once it has joined.
  std::string host;
  std::int64_t pid = 0;
  std::vector<RoleStatus> work;
  std::int64_t heartbeats = 0;
  bool disconnected = false;
  double timer = 0.0;  ///< Seconds since its last message, or since its launch. Negative while a restart is delayed.

  std::int64_t strikes = 0;  ///< How often it was lost since the run last reached a new highest version.
  std::string first_cause;   ///< The cause of the first of those losses.

  [[nodiscard]] bool trains() const;
};

/// Knows which processes a cluster has, notices the ones that die or freeze, and starts them again. Trainers are
/// restarted all together, since the run must go back to a checkpoint.
class Membership {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;

    /// The process `node.id` is no longer part of the run.
    virtual void on_gone(const Node& node, const std::string& reason) = 0;
    virtual void on_trainers_lost(const Failure& cause) = 0;
    virtual void on_failure(const Failure& cause) = 0;
  };

  Membership(const std::vector<NodePlan>& plans, SupervisionLimits limits, Launcher& launcher, Listener& listener);

  /// Advances the timers by `seconds`, and launches the nodes that are due.
  void advance(double seconds);

  /// Throws if the plan has no such node, or the process comes from an abandoned launch.
  const Node& join(const Join& join);

  /// These ignore a process that is no longer part of the run, and return null for it.
  const Node* mark_ready(std::int64_t id);
  const Node* record_heartbeat(const Heartbeat& heartbeat);
  void disconnect(std::int64_t id);
  void lose(std::int64_t id, const std::string& cause);

  /// Restarts the trainers, though none is known to be dead.
  void lose_trainers(const Failure& cause);

  /// A new highest version shows that the restarts have helped, and so resets the strikes.
  void note_version(Version version);

  /// From now on nothing is restarted, and no loss is a failure.
  void close() { closed_ = true; }
  [[nodiscard]] bool is_closed() const { return closed_; }

  /// Before the run starts, every planned node must be ready. Later it can go on with only its trainers.
  [[nodiscard]] bool is_ready() const;

  /// The nodes that are not ready, in words.
  [[nodiscard]] std::string awaited() const;

  [[nodiscard]] const Node* find(std::int64_t id) const;
  [[nodiscard]] const std::map<std::string, Node>& nodes() const { return nodes_; }
  [[nodiscard]] std::vector<WorkerStatus> workers() const;

 private:
  Node* mutable_node(std::int64_t id);
  Node& place_of(const Join& join);
  void check_timer(Node& node);
  void lose(Node& node, const std::string& cause);
  [[nodiscard]] bool is_covered(const Node& node) const;
  bool strike(Node& node, const Failure& cause);
  void restart(Node& node, const std::string& reason, double delay);
  void restart_trainers(const Failure& cause, double delay);
  void fail(const Failure& cause);

  std::map<std::string, Node> nodes_;          ///< By name.
  std::map<std::int64_t, std::string> names_;  ///< The node of each live process, by its id.
  SupervisionLimits limits_;
  Launcher* launcher_;
  Listener* listener_;
  std::int64_t last_id_ = 0;
  Version furthest_ = 0;
  bool closed_ = false;
};

}  // namespace troupe
