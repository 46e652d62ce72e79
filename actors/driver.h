#pragma once

#include <string>

#include "actors/roles.h"
#include "actors/runtime/role_error.h"
#include "actors/runtime/task.h"
#include "messages/steering.h"
#include "messages/train_result.h"

namespace troupe {

/// Owns a run's loop. The controller runs it between messages, so it needs no locks and must never block.
class Driver {
 public:
  virtual ~Driver() = default;

  /// The run is done when the task is. An exception fails the run.
  virtual Task<> run(Roles& roles) = 0;

  /// The status's `activity` completes "the controller has been ...", and its `version` is the last completed step.
  [[nodiscard]] virtual RoleStatus status() const = 0;

  /// Takes a command, to be carried out as soon as it can be.
  virtual CommandReply steer(Roles& /*roles*/, const Command& /*command*/) {
    return {.text = "this run takes no commands"};
  }

  /// A role that holds no training state has failed. Returns whether `run` will now save and return; if not, the run
  /// ends at once. It is called again for each later failure.
  virtual bool save_after(Roles& /*roles*/, const Failure& /*failure*/) { return false; }

  /// Adds what the driver knows to the result, once the controller has ended. An exception fails the run.
  virtual void complete(TrainResult& /*result*/) {}
};

}  // namespace troupe
