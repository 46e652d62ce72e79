#pragma once

#include "pipelines/plan/run_plan.h"

namespace troupe {

/// Checks that the run fits its KV cache, its critic's context, and the machine's memory and disk.
void check_budgets(const RunPlan& plan, Purpose purpose, Diagnostics& diagnostics);

}  // namespace troupe
