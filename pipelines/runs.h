#pragma once

#include <filesystem>
#include <stop_token>

#include "pipelines/plan/run_plan.h"
#include "pipelines/rl_pipeline.h"

namespace troupe {

struct TrainingOptions {
  bool resume = false;
  std::vector<std::string> warnings;  ///< From planning, for the run's log.
  std::stop_token stop;
  bool saves_on_suspend = false;
};

struct TrainingResult {
  RunOutcome outcome;                ///< Without its weights.
  std::filesystem::path model;       ///< Empty if none was exported.
  std::filesystem::path checkpoint;  ///< The newest; empty if there is none.
  bool saved = false;                ///< Whether that is of the last completed step.
  std::filesystem::path best_checkpoint;
  Metrics initial_evaluation;  ///< Also if an earlier launch made it.
};

/// The first cause, with its role and host.
std::string describe_failure(const RunOutcome& outcome);

/// Trains in the run folder, and exports the newest completed version however the run ends. A new run that is refused,
/// or stopped with nothing to save, leaves no folder. A resume that is refused changes nothing.
TrainingResult train_in_folder(const RunPlan& plan, const TrainingOptions& options, RunObserver& observer);

}  // namespace troupe
