#pragma once

#include <stdexcept>
#include <string>

#include "actors/roles.h"
#include "actors/runtime/task.h"
#include "messages/steering.h"

namespace troupe {

/// Owns a run's loop. The controller runs it between messages, so it needs no locks and must never block.
class Driver {
 public:
  virtual ~Driver() = default;

  /// The run is done when the task is. An exception fails the run.
  virtual Task<> run(Roles& roles) = 0;

  /// Its activity completes "the controller has been ...", and its version is the last completed step.
  [[nodiscard]] virtual RoleStatus status() const = 0;

  /// Takes an order, to be carried out as soon as it can be.
  virtual CommandReply steer(Roles& /*roles*/, const Command& /*command*/) {
    return {.text = "this run takes no orders"};
  }

  /// A role that holds no training state has failed. Returns whether `run` will now save and return; if not, the run
  /// ends at once.
  virtual bool save_after(Roles& /*roles*/, const Failure& /*failure*/) { return false; }
};

/// Fails the run in the name of a role. Unless that is a trainer, the driver must be left fit to save. Any other
/// exception from a driver is the controller's, and ends the run at once.
class RoleError : public std::runtime_error {
 public:
  RoleError(const char* role, const std::string& cause) : std::runtime_error(cause), role_(role) {}

  [[nodiscard]] const char* role() const { return role_; }

 private:
  const char* role_;
};

}  // namespace troupe
