#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace troupe {

/// One worker of a role.
struct WorkerSlot {
  std::string role;
  std::int64_t rank = 0;
  /// None unless it computes with a model. Where no pool lists them they are turns, which wrap round the host's GPUs.
  std::vector<std::int64_t> devices;
};

/// One process of a cluster, other than the controller's.
struct NodePlan {
  std::string name;  ///< After its first seat, as in policy-0.
  std::string host;  ///< Empty for the controller's. Under Slurm it is #N, the allocation's Nth host from 0.
  std::vector<WorkerSlot> slots;
  std::int64_t nodes_on_host = 1;  ///< Those that compute with a model, and so share its cores and memory.
};

struct NodeExit {
  std::string name;
  std::string cause;  ///< How it ended, with the last of what it, ssh or Slurm wrote.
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

  /// At once, even if it is frozen or on another host. That end is not reported by `take_exits`.
  virtual void kill(const std::string& name) = 0;

  /// Call it several times a second: it also starts the nodes that wait their turn to log in to a host.
  virtual std::vector<NodeExit> take_exits() = 0;

  /// False if a user starts the nodes, so that they may take any time to come.
  [[nodiscard]] virtual bool starts_nodes() const { return true; }
};

}  // namespace troupe
