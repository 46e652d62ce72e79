#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engines/network/network.h"

namespace troupe {

struct ClusterConfig;
struct Config;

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

/// Every generator, reward worker, trainer rank and the broadcaster, for a config with no mistakes.
std::vector<NodePlan> plan_nodes(const Config& config);

/// Where the controller's process listens, with new keys unless encryption is off: on loopback, unless the config
/// names other hosts. Throws InputError.
Network controller_network(const ClusterConfig& cluster);

/// Where a node listens: on `cluster.network.interface`, or else the address from which it reaches the controller.
/// Throws if there is none.
std::string node_address(const ClusterConfig& cluster, const std::string& controller_address);

}  // namespace troupe
