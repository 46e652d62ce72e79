#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "actors/driver.h"
#include "engines/support/stopwatch.h"
#include "pipelines/driver/metric_rows.h"
#include "pipelines/driver/shell_state.h"
#include "pipelines/driver/tracked_roles.h"

namespace troupe {

enum class EvaluationMode : std::uint8_t {
  none,        ///< There is nothing to evaluate on.
  overlapped,  ///< The generator evaluates while training goes on.
  blocking,    ///< Training waits, because the generator's KV cache takes the trainers' device memory.
  on_policy,   ///< The policy's trainer evaluates, before the step is saved.
};

struct ShellSettings {
  std::int64_t steps = 0;
  std::int64_t checkpoint_every = 0;  ///< 0 saves only when the run ends or is told to.
  std::int64_t eval_every = 0;        ///< 0 evaluates only before the first step and after the last.
  EvaluationMode evaluation = EvaluationMode::none;
  bool saves_best = false;  ///< Each evaluated step is offered as a checkpoint.
  bool has_critic = false;
  bool has_rollouts = false;  ///< A stop then saves the rollouts' progress, even if the step has a checkpoint.
};

struct DriverStart {
  bool saves = false;  ///< Whether there is anywhere to keep checkpoints.
  std::optional<Checkpoint> from;
  std::optional<Checkpoint> trainers;  ///< Without `from`: another run's, of which only the trainers' states count.
  bool lacks_evaluation = false;       ///< The records have none of `from`'s step.
};

/// What every training loop needs around its steps: commands, pausing, stopping, checkpoints, the schedule of
/// evaluations, and status. A pipeline derives from it, and its `loop` says only what a step does:
///
///     co_await start();
///     bool goes_on = co_await next_step();  // GCC 12 miscompiles a `co_await` in this loop's condition.
///     while (goes_on) {
///       ...  // A stop abandons whatever is done here.
///       co_await begin_update();
///       ...  // A stop waits for whatever is done here.
///       end_step(weights, metrics);
///       goes_on = co_await next_step();
///     }
class DriverShell : public Driver {
 public:
  Task<> run(Roles& roles) final;
  [[nodiscard]] RoleStatus status() const final;
  CommandReply steer(Roles& roles, const Command& command) final;
  bool save_after(Roles& roles, const Failure& failure) final;
  /// Also reports the metric rows that still wait for an evaluation. A resumed run reports the checkpoint's row again.
  void complete(TrainResult& result) final;

  /// The version that the last completed step made.
  [[nodiscard]] const WeightSnapshot& weights() const { return weights_; }

  /// Whether `run` returned because it was told to stop.
  [[nodiscard]] bool stopped() const { return stopped_; }

 protected:
  /// Returns the text of loop.json. The shell calls it once the metric rows of earlier steps are settled.
  using StateWriter = std::function<std::string(const ShellState&)>;

  struct RolloutStatus {
    std::int64_t pending = 0;
    std::string awaited;  ///< Completes "waiting for ..."; empty if the loop waits for no group.
  };

  DriverShell(const ShellSettings& settings, RunObserver& observer, const DriverStart& start);

  // What a pipeline provides.
  virtual Task<> loop() = 0;
  virtual Task<Metrics> evaluate(WeightSnapshot weights) = 0;
  /// The pipeline's own state after `step`. It must read the state before its first co_await, since training goes on
  /// meanwhile.
  virtual Task<StateWriter> capture_state(Roles& roles, std::int64_t step) = 0;
  [[nodiscard]] virtual RolloutStatus rollout_status() const { return {}; }
  /// Whether the task given to `settle` can end although `role` has failed.
  [[nodiscard]] virtual bool settles_without(const std::string& /*role*/) const { return false; }

  // What a pipeline calls.
  /// Call it from the pipeline's constructor, with the state read from the checkpoint.
  void resume(ShellState state);
  /// Restores the trainers from any checkpoint, and fetches the policy's weights.
  Task<> start();
  /// Saves, evaluates and pauses as is due. False once the last step is evaluated and saved.
  Task<bool> next_step();
  /// Comes before a step's first change to the trainers' weights. It waits out a suspension.
  Task<> begin_update();
  /// Adds the step's times to `metrics`, and reports it.
  void end_step(WeightSnapshot weights, Metrics& metrics, std::span<const TrainedSample> samples = {});
  /// Waits for work that must end before the completed step can be saved.
  Task<> settle(Task<> work);
  /// How long the trainers have waited for evaluations and `settle`, since the last call.
  double take_idle_seconds() { return std::exchange(idle_seconds_, 0.0); }

  /// After a stop, requests through these go nowhere.
  [[nodiscard]] Roles& roles() { return *roles_; }
  [[nodiscard]] RunObserver& observer() const { return *observer_; }
  /// The policy's learning rate before its schedule, if a user has set one.
  [[nodiscard]] std::optional<double> steered_lr() const { return steered_lr_; }

 private:
  enum class Phase : std::uint8_t {
    starting,
    training,
    updating,
    settling,
    between_steps,
    saving,
    evaluating,
    paused,
    ending,
    ended
  };

  // The life of a run, in driver_shell.cpp.
  Task<> between_steps();
  Task<> finish();
  Task<> yield_to_commands();
  Task<> suspend();
  Task<> stop();
  Task<> start_evaluation();
  Task<> run_evaluation();
  Task<> save_now(bool only_if_best = false);
  Task<> start_save(Roles& roles, bool only_if_best = false);
  Task<> save(Checkpoint checkpoint, std::set<std::string> names);
  Task<> finish_saves();
  void enter(Phase phase);
  [[nodiscard]] bool evaluates(Version version) const;
  [[nodiscard]] bool is_at_completed_step() const;
  [[nodiscard]] bool can_stop() const;
  [[nodiscard]] bool can_save() const { return saves_ && weights_.tensors && weights_.version > 0; }
  [[nodiscard]] bool has_unsaved_changes() const { return can_save() && (saved_ != weights_.version || changed_); }

  // Users' commands, in driver_commands.cpp.
  CommandReply take(Roles& roles, const Command& command);
  CommandReply take_pause();
  CommandReply take_checkpoint(const std::string& name);
  CommandReply take_evaluation();
  CommandReply take_lr(double lr);
  CommandReply take_stop(Roles& roles);
  void notify_all();
  [[nodiscard]] std::int64_t next_completed_step() const;
  [[nodiscard]] std::string activity(const std::string& awaited_groups) const;

  ShellSettings settings_;
  RunObserver* observer_;
  bool saves_;
  bool resumes_;
  std::optional<Checkpoint> from_;  ///< Held until the trainers are restored from it.
  MetricRows rows_;
  WeightSnapshot weights_;
  Phase phase_ = Phase::starting;
  Stopwatch phase_time_;

  // What is to happen between this step and the next.
  bool pause_ = false;
  bool suspend_ = false;
  bool evaluate_ = false;
  std::set<std::string> save_as_;  ///< The empty name is that of an ordinary checkpoint.
  std::optional<double> steered_lr_;
  std::optional<Stopwatch> stop_;  ///< Since the first command to stop.
  bool stop_unsaved_ = false;
  bool stop_unsettled_ = false;  ///< After a failure that keeps `settle` from ending.
  bool stopped_ = false;

  Stopwatch step_time_;
  double idle_seconds_ = 0.0;
  double save_seconds_ = 0.0;
  Version evaluated_ = -1;  ///< The version of the newest evaluation that was started.
  Version saved_ = -1;      ///< The version of the newest save that is sure to be written.
  Version best_candidate_step_ = -1;
  bool changed_ = false;  ///< An evaluation has ended, or a user set the learning rate, since that save.

  Signal loop_woken_;            ///< While the loop is paused, or waits to save.
  Signal run_woken_;             ///< While `run` waits for the loop's end, a stop or a suspension.
  Signal save_woken_;            ///< While a save waits for the rows of earlier steps.
  Signal best_candidate_woken_;  ///< While `best_candidate_` waits for its evaluation.
  Gate not_suspended_;           ///< Holds the loop wherever it is about to leave a completed step.

  Roles* open_roles_ = nullptr;  ///< For saves, which go on after a stop.
  std::optional<TrackedRoles> roles_;
  std::optional<Task<>> loop_;
  std::optional<Task<>> evaluating_;
  std::optional<Task<>> saving_;
  std::optional<Task<>> best_candidate_;  ///< The save of a step that may prove the best, once it has been evaluated.
};

}  // namespace troupe
