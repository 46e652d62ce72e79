#pragma once

#include <string>

#include "engines/network/network.h"
#include "pipelines/config/cluster_config.h"

namespace troupe {

/// Where the controller's process listens, with new keys unless encryption is off: on loopback, unless the config
/// names other hosts. Throws InputError.
Network controller_network(const ClusterConfig& cluster);

/// Where a node listens: on `cluster.network.interface`, or else the address from which it reaches the controller.
/// Throws if there is none.
std::string node_address(const ClusterConfig& cluster, const std::string& controller_address);

}  // namespace troupe
