#pragma once

#include <vector>

#include "engines/ops/checks/checks.h"

namespace troupe {

/// Runs each collective between threads of this process, one for each placement, over the loopback. It compares the
/// results with the sums that they should give, and times them. GPUs use NCCL, and CPUs Gloo.
std::vector<CheckResult> check_collectives(const std::vector<Placement>& ranks);

}  // namespace troupe
