#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "actors/runtime/task.h"
#include "pipelines/config/rl_settings.h"
#include "pipelines/driver/run_observer.h"
#include "pipelines/rl/rollout_scheduler.h"

namespace troupe {

struct TrainedStep {
  std::vector<Trajectory> trajectories;  ///< Of the responses that have a reward, in the ledger's order.
  Metrics metrics;
  double idle_seconds = 0.0;  ///< Spent waiting for groups.
  bool policy_changed = false;
};

/// Turns a step's scored groups into optimiser updates of the policy and of any critic.
class Algorithm {
 public:
  /// Throws InputError for settings that could never make a step.
  Algorithm(RlSettings settings, bool has_critic);

  /// True if advantages compare the responses to one prompt, so that a group with equal rewards teaches nothing.
  [[nodiscard]] bool compares_siblings() const { return estimator_->min_group_size() > 1; }

  Task<TrainedStep> train(Roles& roles, RolloutScheduler& rollouts, std::int64_t step, Gate& may_update);

  /// True from a step's first optimiser update until `train` returns. Meanwhile the trainers are between two steps.
  [[nodiscard]] bool updating() const { return updating_; }

  /// The policy's rate before its schedule, from the next step on.
  void set_policy_lr(double lr) { settings_.policy.optimizer.lr = lr; }

 private:
  RlSettings settings_;
  std::shared_ptr<const AdvantageEstimator> estimator_;
  bool updating_ = false;
};

}  // namespace troupe
