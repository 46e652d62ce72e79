#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "messages/supervision.h"
#include "messages/weights.h"

namespace troupe {

/// Flat names, as in metrics.jsonl, without `step`. A skipped step's loss and gradient norm may not be finite.
using Metrics = std::map<std::string, double>;

enum class Ending : std::uint8_t { done, stopped, failed };

/// How a run ended, and what it left.
struct TrainResult {
  Ending ending = Ending::done;
  std::int64_t step = 0;                  ///< The last completed step.
  std::string failure;                    ///< The first cause, with its role and host.
  std::filesystem::path model;            ///< Empty if none was exported.
  std::filesystem::path checkpoint;       ///< The newest; empty if there is none.
  Metrics initial_evaluation;             ///< Set even if an earlier launch ran that evaluation.
  std::string slurm_job;                  ///< If not empty, the run was only submitted, under this id.
  bool saved = false;                     ///< Whether `checkpoint` was saved at `step`.
  std::filesystem::path best_checkpoint;  ///< By `checkpoint.best`; empty if there is none.
  Failure cause;                          ///< The parts of `failure`.
  /// The version that `step` made, while the trainers hold it. Job::train exports it as `model`, and returns none.
  WeightSnapshot weights;
  std::int64_t evaluated_step = 0;  ///< The last step after 0 that any launch evaluated, or else 0.
  Metrics latest_evaluation;        ///< That step's.
};

}  // namespace troupe
