#pragma once

#include <memory>

#include "pipelines/driver/driver_shell.h"
#include "pipelines/rl/episodes.h"
#include "pipelines/rl/evaluation.h"
#include "pipelines/rl/rl_step.h"
#include "pipelines/rl/rollout_metrics.h"

namespace troupe {

/// Asynchronous RL, which with a teacher is on-policy distillation. With `rollout.max_staleness: 0` it is synchronous
/// RL, in the same code.
class RlPipeline final : public DriverShell {
 public:
  /// Throws InputError for settings or data that could never run, or that do not fit the checkpoint.
  RlPipeline(const RlSettings& settings, const RunData& data, bool has_critic, RunObserver& observer,
             const DriverStart& start = {});

 private:
  Task<> loop() override;
  Task<> roll_out(IssuedGroup& group);
  Task<> train_step(std::int64_t step);
  void publish_and_issue(const WeightSnapshot& weights);

  // DriverShell's hooks.
  Task<StateWriter> capture_state(Roles& roles, std::int64_t step) override;
  Task<Metrics> evaluate(WeightSnapshot weights) override {
    return evaluation_.measure(roles(), std::move(weights), observer());
  }
  [[nodiscard]] RolloutStatus rollout_status() const override {
    return {.pending = scheduler_.counts().in_flight(), .awaited = scheduler_.awaited()};
  }
  /// A deterministic run can finish its sampling round without the reward or the teacher, unless it filters groups.
  [[nodiscard]] bool settles_without(const std::string& failed) const override {
    return (failed == role::reward || failed == role::teacher) && !settings_.rollout.filter_uniform;
  }

  static ShellSettings shell_settings(const RlSettings& settings, const RunData& data, bool has_critic) {
    const EvaluationMode mode = settings.shares_device ? EvaluationMode::blocking : EvaluationMode::overlapped;
    return {.steps = settings.steps,
            .checkpoint_every = settings.checkpoint_every,
            .eval_every = settings.eval.every,
            .evaluation = data.eval.empty() ? EvaluationMode::none : mode,
            .saves_best = settings.saves_best,
            .has_critic = has_critic,
            .has_rollouts = true};
  }

  RlSettings settings_;
  std::shared_ptr<const AdvantageEstimator> estimator_;
  std::shared_ptr<Episodes> episodes_;  ///< Null without an environment.
  RolloutScheduler scheduler_;
  Evaluation evaluation_;
  Health health_;
  RolloutMetrics rollout_metrics_;
  BackgroundTasks rollouts_;
};

}  // namespace troupe
