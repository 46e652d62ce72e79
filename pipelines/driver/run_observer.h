#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "messages/train_result.h"
#include "pipelines/driver/trained_sample.h"

namespace troupe {

/// Receives a run's events. Calls come one at a time, but from any thread; an exception fails the run.
class RunObserver {
 public:
  virtual ~RunObserver() = default;

  /// As soon as a step ends, in step order. The metrics hold no evaluation.
  virtual void on_step(std::int64_t /*step*/, const Metrics& /*metrics*/, std::span<const TrainedSample> /*samples*/) {}

  /// As soon as the evaluation of the version that `step` made ends. Later steps may have ended before.
  virtual void on_evaluation(std::int64_t /*step*/, const Metrics& /*metrics*/) {}

  /// A row of metrics.jsonl: a step's metrics with its evaluation, if it has one. In step order, each once; step 0 is
  /// the first evaluation alone, as is an evaluation that a user asked for after its step's row was reported. When a
  /// run ends early, rows that waited for an evaluation come without it.
  virtual void on_row(std::int64_t /*step*/, const Metrics& /*metrics*/) {}

  virtual void on_warning(const std::string& /*text*/) {}

  /// The run goes on from the checkpoint of `step`, or from the start if that is 0. Later steps are reported again.
  virtual void on_rewind(std::int64_t /*step*/) {}

  /// The responses to one prompt of `source`, in the evaluation of the version that `step` made. Prompts come in order.
  /// The samples have no epoch or advantages.
  virtual void on_eval_samples(std::int64_t /*step*/, const std::string& /*source*/,
                               std::span<const TrainedSample> /*samples*/) {}
};

}  // namespace troupe
