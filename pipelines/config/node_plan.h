#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "actors/cluster/launcher.h"

namespace troupe {

struct Config;

/// Every generator, reward worker, trainer rank and the broadcaster, for a config with no mistakes.
std::vector<NodePlan> plan_nodes(const Config& config);

}  // namespace troupe
