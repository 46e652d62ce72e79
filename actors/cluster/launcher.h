#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace troupe {

/// One worker of a role.
struct WorkerSlot {
  std::string role;
  std::int64_t rank = 0;
  /// Empty unless the worker runs a model. If no pool lists devices, these are round-robin indices, to be taken modulo
  /// the host's number of GPUs.
  std::vector<std::int64_t> devices;
};

/// One process of a cluster, other than the controller's.
struct NodePlan {
  std::string name;  ///< Named after its first slot, as in policy-0.
  std::string host;  ///< Empty for the controller's host. Under Slurm it is #N, the allocation's Nth host from 0.
  std::vector<WorkerSlot> slots;
  std::int64_t nodes_on_host = 1;  ///< The host's nodes that run a model, and so share its cores and memory.
};

struct NodeExit {
  std::string name;
  std::string cause;  ///< How it ended, with the last output from it, ssh or Slurm.
};

/// Starts `PROGRAM node --controller ADDRESS:PORT --name NAME --launch N [--keys -]`, which reads the keys as one line
/// from standard input. No call waits for a node. Calls come from one thread at a time, but not always the same one.
///
/// Destroying the launcher ends every node, and so does the death of this process, frozen nodes included.
class Launcher {
 public:
  virtual ~Launcher() = default;

  /// Kills any earlier process of that name first. Throws if nothing could be started.
  virtual void start(const NodePlan& node, std::int64_t launch) = 0;

  /// Kills the node at once, even if it is frozen or on another host. `take_exits` does not report that exit.
  virtual void kill(const std::string& name) = 0;

  /// Call it several times a second: it also starts the nodes that are queued to log in to a host.
  virtual std::vector<NodeExit> take_exits() = 0;

  /// False if a user starts the nodes, so that they may take any time to join.
  [[nodiscard]] virtual bool starts_nodes() const { return true; }
};

}  // namespace troupe
