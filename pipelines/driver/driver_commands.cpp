// How the driver shell takes a user's commands, and says what it waits for.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "pipelines/driver/driver_shell.h"
#include "pipelines/driver/saving.h"

namespace troupe {
namespace {

/// Two commands to stop that come closer together are taken for one.
constexpr double repeated_stop_seconds = 2.0;

CommandReply accept(std::string text) {
  return {.accepted = true, .text = std::move(text)};
}

CommandReply refuse(std::string text) {
  return {.text = std::move(text)};
}

}  // namespace

CommandReply DriverShell::steer(Roles& roles, const Command& command) {
  CommandReply reply = take(roles, command);
  notify_all();
  return reply;
}

bool DriverShell::save_after(Roles& roles, const Failure& failure) {
  if (!saves_) return false;
  if (!settles_without(failure.role)) stop_unsettled_ = true;
  if (!stop_) take_stop(roles);
  notify_all();
  return true;
}

void DriverShell::notify_all() {
  best_candidate_woken_.notify();
  save_woken_.notify();
  loop_woken_.notify();
  run_woken_.notify();
}

CommandReply DriverShell::take(Roles& roles, const Command& command) {
  if (command.action == Action::stop) return take_stop(roles);
  if (stop_) return refuse("the run is stopping");
  if (command.action == Action::suspend || command.action == Action::wake) {
    suspend_ = command.action == Action::suspend;
    return accept(suspend_ ? "the run will save its last completed step, and wait" : "the run goes on");
  }
  if (phase_ == Phase::ending || phase_ == Phase::ended) return refuse("the run has made its last step");
  switch (command.action) {
    case Action::pause:
      return take_pause();
    case Action::resume:
      if (!std::exchange(pause_, false)) return refuse("the run is not paused");
      roles.announce("running");
      return accept("the run goes on");
    case Action::checkpoint:
      return take_checkpoint(command.name);
    case Action::evaluate:
      return take_evaluation();
    default:
      return take_lr(command.lr);
  }
}

CommandReply DriverShell::take_pause() {
  if (pause_) return refuse(phase_ == Phase::paused ? "the run is already paused" : "the run is already pausing");
  if (next_completed_step() >= settings_.steps) return refuse("the run ends with this step, so it cannot pause");
  pause_ = true;
  return accept(fmt::format("the run will pause before step {}", next_completed_step() + 1));
}

CommandReply DriverShell::take_checkpoint(const std::string& name) {
  if (!saves_) return refuse("this run has nowhere to keep checkpoints");
  if (const auto problem = checkpoint_name_problem(name)) return refuse(*problem);
  if (next_completed_step() == 0 && (pause_ || settings_.steps == 0)) {
    return refuse("there is nothing to save before step 1");
  }
  save_as_.insert(name);
  return accept(fmt::format("step {} will be saved{}", std::max<std::int64_t>(1, next_completed_step()),
                            name.empty() ? "" : " as " + name));
}

CommandReply DriverShell::take_evaluation() {
  if (settings_.evaluation == EvaluationMode::none) {
    return refuse("data.eval is not set, so there is nothing to evaluate on");
  }
  const Version version = next_completed_step();
  if (version == evaluated_) {
    return refuse(fmt::format("version {} {}", version,
                              evaluating_->done() ? "has been evaluated already" : "is being evaluated already"));
  }
  evaluate_ = true;
  return accept(fmt::format("version {} will be evaluated", version));
}

CommandReply DriverShell::take_lr(double lr) {
  if (!std::isfinite(lr) || lr < 0.0) return refuse("the learning rate must be a finite number of at least 0");
  if (next_completed_step() >= settings_.steps) return refuse("no step is left that could use another learning rate");
  steered_lr_ = lr;
  changed_ = true;
  return accept(fmt::format("from step {} on, the policy's learning rate before its schedule is {}",
                            next_completed_step() + 1, lr));
}

CommandReply DriverShell::take_stop(Roles& roles) {
  if (stop_) {
    if (phase_ != Phase::settling || stop_->seconds() < repeated_stop_seconds) return accept("the run is stopping");
    stop_unsaved_ = true;
    observer_->on_warning(
        "the run was told again to stop, so it gave up waiting for the generator and saved nothing new");
    return accept("the run stops without a new checkpoint");
  }
  stop_.emplace();
  roles.announce("stopping");
  if (phase_ == Phase::ending || phase_ == Phase::ended) return accept("the run has made its last step, and is ending");
  const std::int64_t step = weights_.version + (phase_ == Phase::updating ? 1 : 0);
  if (!saves_ || step == 0 || phase_ == Phase::starting) return accept("the run will stop, with nothing new to save");
  return accept(fmt::format("the run will save step {} and stop", step));
}

/// The step after which the loop next looks at its commands.
std::int64_t DriverShell::next_completed_step() const {
  return weights_.version + (phase_ == Phase::training || phase_ == Phase::updating ? 1 : 0);
}

RoleStatus DriverShell::status() const {
  double seconds = phase_time_.seconds();
  if (roles_ && phase_ != Phase::paused && phase_ != Phase::ending) {
    seconds = std::min(seconds, roles_->trainers_quiet_seconds());
    const bool awaits_rollouts = roles_->awaited_trainers() == nullptr && phase_ != Phase::saving;
    if (awaits_rollouts) seconds = std::min(seconds, roles_->rollout_quiet_seconds());
  }
  const RolloutStatus rollouts = rollout_status();
  return {.activity = activity(rollouts.awaited),
          .pending = rollouts.pending,
          .seconds = seconds,
          .version = weights_.version};
}

std::string DriverShell::activity(const std::string& awaited_groups) const {
  const char* trainers = roles_ ? roles_->awaited_trainers() : nullptr;
  const std::int64_t step = next_completed_step();
  switch (phase_) {
    case Phase::starting:
      return fmt::format("waiting for {} to start", trainers != nullptr ? trainers : "the policy");
    case Phase::training:
    case Phase::updating:
    case Phase::settling:
      if (trainers != nullptr) return fmt::format("waiting for {} to train step {}", trainers, step);
      return "waiting for " + (awaited_groups.empty() ? "the generator to answer" : awaited_groups);
    case Phase::saving:
      if (trainers != nullptr) return fmt::format("waiting for {} to copy step {} for a checkpoint", trainers, step);
      return "waiting for the checkpoint before this one to be saved";
    case Phase::evaluating:
      return fmt::format("waiting for {} to evaluate version {}",
                         trainers != nullptr ? trainers : "the generator and the reward", evaluated_);
    case Phase::between_steps:
    case Phase::paused:
      return fmt::format("paused after step {}", step);
    default:
      return saves_ ? fmt::format("saving step {} before the run ends", step) : "ending the run";
  }
}

}  // namespace troupe
