#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "messages/sampling.h"
#include "messages/scoring.h"
#include "messages/train_result.h"

namespace troupe {

/// The one record of a scored response. A step fills it in from sampling to the loss, and then reports it. Every list
/// after `score` has an entry for each response token, or is empty if the run has no use for it.
struct TrainedSample {
  std::int64_t epoch = 0;
  std::int64_t row = 0;
  std::int64_t sample = 0;
  std::string prompt;
  std::string label;
  std::vector<Token> prompt_ids;
  Response response;
  Score score;
  std::vector<float> advantages;
  std::vector<std::uint8_t> mask;
  std::vector<float> rewards;             ///< With the penalties taken off.
  std::vector<float> values;              ///< The critic's values, before this step's update.
  std::vector<float> returns;             ///< The critic's targets.
  std::vector<float> proximal_logprobs;   ///< Under the policy at the start of the step.
  std::vector<float> reference_logprobs;  ///< Under the frozen reference model.
  std::int64_t group = 0;                 ///< Its group's position in the run's order of prompts.
  double overlong_penalty = 0.0;
  double kl = 0.0;  ///< The KL to the reference, summed over its tokens, if the reward has a KL penalty.
};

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
