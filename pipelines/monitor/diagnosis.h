#pragma once

#include <string>
#include <vector>

#include "messages/monitoring.h"

/// Diagnoses a run from its recent metrics. Each diagnosis is one sentence that ends with what to do.
namespace troupe {

/// Whether a run on this host is faster with `run.dtype: bf16` than with `auto`.
bool host_prefers_bf16();

/// What sets the run's pace. Empty until there is a step to judge by.
std::string bottleneck(const Pulse& pulse, const History& history, bool prefers_bf16 = host_prefers_bf16());

/// Signs that the run is not learning, or will soon stop.
std::vector<std::string> training_warnings(const History& history);

}  // namespace troupe
