#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pipelines/config/cluster_config.h"
#include "pipelines/config/node_plan.h"

namespace troupe {

struct LaunchSettings {
  ClusterConfig cluster;
  std::string controller;  ///< ADDRESS:PORT.
  std::optional<RunKeys> keys;
  std::filesystem::path keys_file;  ///< Holds them too, for the commands that a user runs.
  std::filesystem::path logs;       ///< Each node's output is appended to NAME.log here.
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

std::unique_ptr<Launcher> make_launcher(const LaunchSettings& settings);

}  // namespace troupe
