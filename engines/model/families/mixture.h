#pragma once

#include "engines/model/architecture.h"
#include "engines/model/config_reader.h"
#include "engines/model/experts.h"

namespace troupe::family {

/// Reads the number of experts, their width and how many a token takes, where the config differs from `defaults`.
ExpertSettings read_experts(const ConfigReader& config, ExpertSettings defaults);

/// Gives a layer experts in place of its feed-forward. Layers must come in order.
void give_experts(Architecture& model, Index layer, ExpertSettings settings);

}  // namespace troupe::family
