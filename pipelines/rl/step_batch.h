#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "actors/roles.h"
#include "messages/train_result.h"
#include "pipelines/config/rl_settings.h"
#include "pipelines/driver/trained_sample.h"
#include "pipelines/rl/rollout_scheduler.h"

namespace troupe {

/// Responses `begin` to `end` of a step's batch.
struct ResponseRange {
  std::size_t begin = 0;
  std::size_t end = 0;

  [[nodiscard]] bool empty() const { return begin == end; }
};

struct WeightedBatch {
  TrainingBatch batch;
  double denominator = 0.0;  ///< This batch's part of the update's loss denominator.
};

/// The samples of one step, from their arrival to the batches that the trainers are sent. Sizes and ranges leave out
/// those whose reward abstained.
class StepBatch {
 public:
  StepBatch(const RlSettings& settings, std::int64_t step) : settings_(&settings), step_(step) {}

  /// Throws if a token is outside the staleness bound, or a per-token list has the wrong length.
  ResponseRange add(const ScoredGroups& groups);

  [[nodiscard]] std::size_t size() const { return samples_.size(); }
  [[nodiscard]] bool is_whole() const { return groups_ >= settings_->rollout.prompts_per_step; }

  [[nodiscard]] TrainingBatch forward_batch(Trainer trainer, ResponseRange range) const;

  /// Keeps what a trainer gave before its first update: values, or proximal or reference log-probabilities.
  void set_outputs(Trainer trainer, ResponseRange range, const ForwardResult& result);

  /// Takes the KL to the reference off the rewards. It needs the policy's and the reference's outputs.
  void penalise_kl(ResponseRange range, KlEstimator estimator, double coef);

  /// `range` holds whole groups.
  void estimate_advantages(const AdvantageEstimator& estimator, ResponseRange range);
  void whiten();

  /// Puts the groups in the ledger's order, so that minibatches do not depend on which group finished first.
  void sort();

  [[nodiscard]] WeightedBatch loss_batch(Trainer trainer, ResponseRange range) const;

  [[nodiscard]] double critic_explained_variance();

  /// Adds the metrics of the penalties and of the staleness mask, for those that are on.
  void report(Metrics& metrics) const;

  /// All the samples, those that abstained included, in the ledger's order.
  std::vector<TrainedSample> take_samples() &&;

 private:
  [[nodiscard]] std::span<const TrainedSample> in(ResponseRange range) const {
    return std::span(samples_).subspan(range.begin, range.end - range.begin);
  }
  void add_sample(TrainedSample sample);
  void check_staleness(const Response& response) const;

  /// True if the token is left out of the policy's loss for its age.
  [[nodiscard]] bool is_too_stale(const Response& response, std::size_t token) const;

  const RlSettings* settings_;
  std::int64_t step_;
  std::int64_t groups_ = 0;
  std::vector<TrainedSample> samples_;
  std::vector<TrainedSample> abstained_;
};

}  // namespace troupe
