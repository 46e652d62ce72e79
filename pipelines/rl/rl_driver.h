#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/driver.h"
#include "engines/support/stopwatch.h"
#include "pipelines/driver/metric_rows.h"
#include "pipelines/driver/tracked_roles.h"
#include "pipelines/rl/algorithm.h"
#include "pipelines/rl/evaluation.h"
#include "pipelines/rl/health.h"
#include "pipelines/rl/rollout_scheduler.h"

namespace troupe {

struct RlStart {
  bool saves = false;  ///< Whether there is anywhere to keep checkpoints.
  std::optional<Checkpoint> from;
};

/// The loop of asynchronous RL: sample ahead, train, publish, and evaluate and save in the background.
class RlDriver final : public Driver {
 public:
  /// Throws InputError for settings or data that could never run, or that do not fit the checkpoint.
  RlDriver(const RlSettings& settings, const RunData& data, bool has_critic, RunObserver& observer,
           const RlStart& start = {});

  Task<> run(Roles& roles) override;
  [[nodiscard]] RoleStatus status() const override;
  CommandReply steer(Roles& roles, const Command& command) override;
  bool save_after(Roles& roles, const Failure& failure) override;

  /// The version that the last completed step made.
  [[nodiscard]] const WeightSnapshot& weights() const { return weights_; }

  /// Whether `run` returned because it was told to stop.
  [[nodiscard]] bool stopped() const { return stopped_; }

  /// Once the run has ended, reports the rows that still wait for an evaluation. A run that resumes reports the
  /// checkpoint's row again, with its evaluation.
  void flush_rows() { rows_.flush(); }

 private:
  enum class Phase : std::uint8_t {
    starting,
    training,
    publishing,
    settling,
    between_steps,
    saving,
    evaluating,
    paused,
    ending,
    ended
  };

  // rl_driver.cpp
  Task<> loop();
  Task<> start();
  Task<> train_step();
  Task<> between_steps();
  Task<> finish();
  Task<> start_evaluation();
  Task<> evaluate();
  void enter(Phase phase);
  Metrics report(std::int64_t step, TrainedStep trained, std::vector<IssuedGroup> groups, const GeneratorUsage& usage);
  [[nodiscard]] bool evaluates(Version version) const;

  // rl_saving.cpp
  void take_up(const Checkpoint& checkpoint);
  Task<> restore_trainers();
  Task<> start_save(Roles& roles, bool only_if_best = false);
  Task<> save(Checkpoint checkpoint, std::set<std::string> names);
  Task<> finish_saves();
  Task<> stop();
  Task<> suspend();
  Task<> give_way();
  [[nodiscard]] bool is_at_completed_step() const;
  [[nodiscard]] bool can_stop() const;
  [[nodiscard]] bool has_unsaved_step() const;

  // rl_steering.cpp
  CommandReply order_pause();
  CommandReply order_resume(Roles& roles);
  CommandReply order_checkpoint(const std::string& name);
  CommandReply order_evaluation();
  CommandReply order_lr(double lr);
  CommandReply order_stop(Roles& roles);
  CommandReply order_suspension(bool suspends);
  void notify_all();
  [[nodiscard]] std::int64_t next_completed_step() const;
  [[nodiscard]] std::string activity() const;

  RlSettings settings_;
  RunObserver* observer_;
  bool has_critic_;
  bool saves_;
  std::int64_t prompts_;
  Algorithm algorithm_;
  std::shared_ptr<Episodes> episodes_;  ///< Null without an environment.
  RolloutScheduler rollouts_;
  Evaluation evaluation_;
  MetricRows rows_;
  Health health_;

  std::optional<Checkpoint> from_;  ///< Until the trainers have it.
  WeightSnapshot weights_;
  Phase phase_ = Phase::starting;
  Stopwatch phase_time_;

  // What is to happen between this step and the next.
  bool pause_ = false;
  bool evaluate_ = false;
  std::set<std::string> save_as_;  ///< The empty name is that of an ordinary checkpoint.
  std::optional<double> steered_lr_;
  std::optional<Stopwatch> stop_;  ///< Since the first order to stop.
  bool stop_unsaved_ = false;
  bool stop_mid_round_ = false;  ///< After a failure that keeps a deterministic run's round from ending.
  bool stopped_ = false;
  bool suspend_ = false;

  Stopwatch step_time_;
  double idle_seconds_ = 0.0;  ///< Between steps; it counts towards the next.
  double save_seconds_ = 0.0;
  GeneratorUsage usage_;    ///< When the last step ended.
  Version evaluated_ = -1;  ///< Of the newest evaluation that was started.
  Version saved_ = -1;      ///< Likewise, of the saves that are sure to be written.

  Signal ordered_;        ///< For the loop, while it is paused or waits to save.
  Signal may_return_;     ///< For `run`.
  Signal row_completed_;  ///< For a save.
  Signal judged_;         ///< For `candidate_`.
  Gate may_go_on_;        ///< For the loop, wherever it is about to leave a completed step.
  Roles* all_roles_ = nullptr;
  std::optional<TrackedRoles> roles_;  ///< For all that a stop abandons.
  std::optional<Task<>> loop_;
  std::optional<Task<>> evaluating_;
  std::optional<Task<>> saving_;
  std::optional<Task<>> candidate_;  ///< The save of a step that may prove the best, once it has been evaluated.
  Version candidate_step_ = -1;
};

}  // namespace troupe
