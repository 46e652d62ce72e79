#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "actors/driver/roles.h"
#include "actors/rl/group_supply.h"
#include "actors/rl/settings.h"
#include "actors/run_observer.h"

namespace troupe {

/// Responses `begin` to `end` of a step's batch.
struct ResponseRange {
  std::size_t begin = 0;
  std::size_t end = 0;
};

struct WeightedBatch {
  TrainingBatch batch;
  double denominator = 0.0;  ///< Its part of the update's.
};

/// The responses of one step, from their arrival to the batches that the trainers are sent.
class StepBatch {
 public:
  StepBatch(const RlSettings& settings, std::int64_t step) : settings_(&settings), step_(step) {}

  /// Throws if a token is outside the staleness bound.
  ResponseRange add(std::vector<ScoredGroup> groups);

  [[nodiscard]] std::size_t size() const { return items_.size(); }

  [[nodiscard]] TrainingBatch forward_batch(Trainer trainer, ResponseRange range) const;

  /// Keeps what a trainer gave before its first update: the critic's values, or the proximal log-probabilities.
  void set_outputs(Trainer trainer, ResponseRange range, ForwardResult result);

  /// `range` holds whole groups.
  void estimate_advantages(const AdvantageEstimator& estimator, ResponseRange range);
  void whiten();

  /// Puts the groups in the ledger's order, so that minibatches do not depend on which group finished first.
  void sort();

  [[nodiscard]] WeightedBatch loss_batch(Trainer trainer, ResponseRange range) const;

  [[nodiscard]] double critic_explained_variance() const;

  std::vector<TrainedSample> take_samples() &&;

 private:
  struct Item {
    std::int64_t position = 0;  ///< Of its group.
    TrainedSample sample;
    std::vector<float> proximal_logprobs;
  };

  void check_tokens(const Response& response) const;

  const RlSettings* settings_;
  std::int64_t step_;
  std::vector<Item> items_;
  std::vector<Trajectory> trajectories_;  ///< One for each item.
};

}  // namespace troupe
