#pragma once

#include <memory>
#include <vector>

#include "pipelines/rl/learner.h"
#include "pipelines/rl/step_batch.h"

namespace troupe {

/// Throws InputError for settings that could never make a step.
std::shared_ptr<const AdvantageEstimator> make_estimator(const RlSettings& settings, bool has_critic);

/// The trainers' part of one step: it turns scored groups into optimiser updates of the policy and of any critic.
class RlStep {
 public:
  /// `policy_lr` takes the place of the configured rate. The references must outlive the step.
  RlStep(Roles& roles, const RlSettings& settings, const AdvantageEstimator& estimator, std::int64_t step,
         std::optional<double> policy_lr);

  [[nodiscard]] bool has_all_groups() const { return batch_.is_whole(); }
  ResponseRange add(const ScoredGroups& groups) { return batch_.add(groups); }

  /// First runs the forward passes that the advantages or the loss need: values, and proximal and reference
  /// log-probabilities.
  Task<> compute_advantages(ResponseRange range);

  /// With one update a step and neither whitening nor M2PO, no response's loss depends on groups that come later.
  [[nodiscard]] bool streams() const { return updates_once_ && !whitens_ && algorithm_->loss.name != "m2po"; }
  /// Has the trainers add the gradient of these responses. Only for a step that streams.
  Task<> accumulate(ResponseRange range);

  /// Applies the streamed gradient, or else runs every epoch and minibatch.
  Task<> update();

  [[nodiscard]] bool changed_policy() const { return trains_policy_ && learners_.back().changed_weights(); }

  /// Adds the trainers' and the penalties' metrics, and returns the samples.
  std::vector<TrainedSample> finish(Metrics& metrics) &&;

 private:
  Roles* roles_;
  const AlgorithmSettings* algorithm_;
  const AdvantageEstimator* estimator_;
  bool whitens_;
  bool updates_once_;
  bool trains_policy_;
  bool penalises_reward_ = false;
  std::vector<Learner> learners_;    ///< The critic's, then the policy's.
  std::vector<Trainer> forwarding_;  ///< The trainers whose forward pass is needed before the update.
  StepBatch batch_;
};

}  // namespace troupe
