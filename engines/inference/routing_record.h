#pragma once

#include <cstdint>
#include <span>

#include "engines/inference/scheduler.h"

namespace troupe {

/// Adds a pass's routing to the responses of the requests that ask for it. `chosen` has `width` experts for each of the
/// plan's rows. It comes before the pass's tokens are added. A token that is computed again keeps its first record.
void record_routing(const BatchPlan& plan, std::span<const std::int32_t> chosen, std::int32_t width);

/// Whether any group of the plan asks for that.
bool wants_routing(const BatchPlan& plan);

}  // namespace troupe
