#pragma once

#include "pipelines/driver/run_observer.h"
#include "pipelines/plan/run_plan.h"

namespace troupe {

/// Scores the plan's model on its evaluation data, and saves the responses in `run.dir` or the working folder, where
/// it replaces nothing. Throws if a role fails.
Metrics evaluate_model(const RunPlan& plan);

}  // namespace troupe
