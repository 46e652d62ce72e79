// How the SFT driver takes orders, and says what it waits for.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "pipelines/driver/saving.h"
#include "pipelines/sft/sft_driver.h"

namespace troupe {

CommandReply SftDriver::steer(Roles& roles, const Command& command) {
  if (stop_) return {.accepted = command.action == Action::stop, .text = "the run is stopping"};
  if (phase_ == Phase::ending)
    return {.accepted = command.action == Action::stop, .text = "the run has made its last step"};
  CommandReply reply = take(roles, command);
  ordered_.notify();
  return reply;
}

bool SftDriver::save_after(Roles& roles, const Failure& /*failure*/) {
  if (saves_) steer(roles, {.action = Action::stop});
  return saves_;
}

CommandReply SftDriver::take(Roles& roles, const Command& command) {
  const std::int64_t step = next_completed_step();
  switch (command.action) {
    case Action::pause:
      if (step >= settings_.steps) return {.text = "the run ends with this step, so it cannot pause"};
      if (std::exchange(pause_, true)) return {.text = "the run is already paused, or pausing"};
      return {.accepted = true, .text = fmt::format("the run will pause before step {}", step + 1)};
    case Action::resume:
      if (!std::exchange(pause_, false)) return {.text = "the run is not paused"};
      roles.announce("running");
      return {.accepted = true, .text = "the run goes on"};
    case Action::checkpoint:
      if (!saves_) return {.text = "this run has nowhere to keep checkpoints"};
      if (auto problem = checkpoint_name_problem(command.name)) return {.text = std::move(*problem)};
      save_as_.insert(command.name);
      return {.accepted = true,
              .text = fmt::format("step {} will be saved{}", std::max<std::int64_t>(step, 1),
                                  command.name.empty() ? "" : " as " + command.name)};
    case Action::evaluate:
      if (data_.eval.empty()) return {.text = "data.eval is not set, so there is nothing to evaluate on"};
      if (step == evaluated_) return {.text = fmt::format("version {} has been evaluated already", step)};
      evaluate_ = true;
      return {.accepted = true, .text = fmt::format("version {} will be evaluated", step)};
    case Action::set_lr:
      if (!std::isfinite(command.lr) || command.lr < 0.0) return {.text = "give a finite learning rate of at least 0"};
      if (step >= settings_.steps) return {.text = "no step is left that could use another learning rate"};
      steered_lr_ = command.lr;
      unsaved_ = true;
      return {
          .accepted = true,
          .text = fmt::format("from step {} on, the learning rate before its schedule is {}", step + 1, command.lr)};
    case Action::suspend:
    case Action::wake:
      suspend_ = command.action == Action::suspend;
      return {.accepted = true, .text = suspend_ ? "the run will save its step, and wait" : "the run goes on"};
    case Action::stop:
      break;
  }
  stop_ = true;
  roles.announce("stopping");
  return {.accepted = true,
          .text = saves_ && step > 0 ? fmt::format("the run will save step {} and stop", step) : "the run will stop"};
}

/// The step after which the loop next looks at its orders.
std::int64_t SftDriver::next_completed_step() const {
  return weights_.version + (phase_ == Phase::training ? 1 : 0);
}

RoleStatus SftDriver::status() const {
  const auto activity = [this, step = next_completed_step()]() -> std::string {
    switch (phase_) {
      case Phase::starting:
        return "waiting for the policy to start";
      case Phase::training:
        return fmt::format("waiting for the policy to train step {}", step);
      case Phase::evaluating:
        return fmt::format("waiting for the policy to evaluate version {}", step);
      case Phase::saving:
        return fmt::format("waiting to start the checkpoint of step {}", step);
      case Phase::paused:
        return fmt::format("paused after step {}", step);
      default:
        return fmt::format("saving step {} before the run ends", step);
    }
  };
  return {.activity = activity(), .seconds = phase_time_.seconds(), .version = weights_.version};
}

}  // namespace troupe
