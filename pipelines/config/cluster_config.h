#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engines/network/network.h"

namespace troupe {

enum class LauncherKind : std::uint8_t { in_process, local, ssh, slurm, manual };

/// How weights reach the generators. `collective` is NCCL between GPUs, and Gloo between CPUs.
enum class WeightTransport : std::uint8_t { automatic, zeromq, collective };

struct PoolConfig {
  std::vector<std::string> hosts;
  std::int64_t host_count = 0;  ///< Under Slurm, replaces `hosts`.
  std::vector<std::int64_t> devices;
};

struct ClusterConfig {
  LauncherKind launcher = LauncherKind::in_process;
  std::map<std::string, PoolConfig> pools;
  std::map<std::string, std::string> place;        ///< A pool for each role. The rest run on the controller's host.
  std::vector<std::vector<std::string>> colocate;  ///< Roles whose workers of equal rank share a process.

  std::optional<std::string> interface;
  std::optional<std::string> address;  ///< At which nodes reach the controller.
  PortRange ports;
  bool encrypt = true;

  std::map<std::string, std::string> env;
  std::string setup;
  std::optional<std::string> program;  ///< The program's path on the other hosts. Defaults to its path here.
  std::vector<std::string> ssh_options;
  std::vector<std::string> slurm_options;

  bool bf16_weights = false;           ///< Weights are sent to the generators in bf16.
  std::int64_t max_restarts = 3;       ///< Restarts of one process with no step completed in between.
  double join_timeout_seconds = 25;    ///< For a launched node to connect. Loading its model may take any time.
  double silence_timeout_seconds = 8;  ///< After which a node counts as dead.

  WeightTransport weight_transport = WeightTransport::automatic;
  double collective_timeout_seconds = 600;  ///< For NCCL, which cannot tell a busy rank from a lost one.
  std::optional<double> device_memory_gb;   ///< For the memory estimate. Defaults to this host's GPU's.

  /// Longer than the silence timeout, so that a silent node gets the blame, and not whoever waits for its tensors.
  [[nodiscard]] double transfer_patience_seconds() const { return silence_timeout_seconds + 2; }
};

}  // namespace troupe
