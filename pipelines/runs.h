#pragma once

#include <filesystem>
#include <stop_token>

#include "pipelines/rl_pipeline.h"
#include "pipelines/run_plan.h"

namespace troupe {

struct TrainingResult {
  RunOutcome outcome;
  std::filesystem::path model;  ///< Empty if no step was completed.
};

/// Trains in a new run folder, and exports the newest completed version however the run ends. A run that is refused,
/// or stopped before its first step, leaves no folder. `warnings` from planning go to the run's log.
TrainingResult train_in_folder(const RunPlan& plan, const std::vector<std::string>& warnings, RunObserver& observer,
                               const std::stop_token& stop);

/// Scores the plan's model on its evaluation data. Throws if a role fails.
Metrics evaluate_model(const RunPlan& plan);

}  // namespace troupe
