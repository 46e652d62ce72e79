#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "actors/cluster/launcher.h"

namespace troupe {

struct Config;

/// Places every generator, reward worker and trainer rank, and the broadcaster. The config must have no mistakes.
std::vector<NodePlan> plan_nodes(const Config& config);

}  // namespace troupe
