#include "pipelines/cluster/node_plan.h"

#include "pipelines/config/config.h"

namespace troupe {

Network controller_network(const ClusterConfig& cluster) {
  return {.ports = cluster.ports, .keys = cluster.encrypt ? std::optional(RunKeys::generate()) : std::nullopt};
}

}  // namespace troupe
