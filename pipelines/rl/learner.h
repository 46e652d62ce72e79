#pragma once

#include <cstdint>

#include "actors/roles.h"
#include "actors/runtime/task.h"
#include "pipelines/rl/step_batch.h"

namespace troupe {

/// One trainer's part in one step: its optimiser updates, and what they add up to.
class Learner {
 public:
  /// `lr` takes the place of the configured rate, before its schedule.
  Learner(Roles& roles, Trainer trainer, const RlSettings& settings, std::int64_t step, std::optional<double> lr = {});

  /// `last` promises that `update` comes next.
  Task<> accumulate(const StepBatch& batch, ResponseRange range, bool last);

  /// Applies what has been accumulated since the last update.
  Task<> update();

  [[nodiscard]] bool changed_weights() const { return skipped_ < updates_; }

  /// The loss and the gradient's norm are means over the updates, if there were any.
  void report(Metrics& metrics) const;

 private:
  Roles* roles_;
  Trainer trainer_;
  LossSettings loss_;
  double m2_limit_;
  OptimizerSettings optimizer_;

  double pending_loss_ = 0.0;
  double pending_denominator_ = 0.0;

  Totals totals_;
  double loss_sum_ = 0.0;
  double grad_norm_sum_ = 0.0;
  std::int64_t updates_ = 0;
  std::int64_t skipped_ = 0;
};

}  // namespace troupe
