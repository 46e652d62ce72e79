#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "messages/fields.h"
#include "messages/supervision.h"

namespace troupe {

/// `pause` takes effect when the step under way ends. `stop` saves, and ends the run. `suspend` saves the last
/// completed step, and then completes no other until `wake`.
enum class Action : std::uint8_t { pause, resume, checkpoint, evaluate, set_lr, stop, suspend, wake };
constexpr Action last_value(Action /*type*/) {
  return Action::wake;
}

/// What a user tells a live run to do.
struct Command {
  Action action = Action::pause;
  double lr = 0.0;   ///< For `set_lr`: the policy's rate before its schedule.
  std::string name;  ///< For `checkpoint`: a named one is never rotated out.

  TROUPE_FIELDS(action, lr, name)
};

struct CommandReply {
  bool accepted = false;
  std::string text;  ///< What will happen, or why nothing will.

  TROUPE_FIELDS(accepted, text)
};

struct WorkerStatus {
  std::string role;
  std::int64_t rank = 0;
  std::string host;
  std::int64_t pid = 0;
  std::string state;  ///< starting, running, unresponsive, restarting or exited.
  std::int64_t restarts = 0;
  RoleStatus work;

  TROUPE_FIELDS(role, rank, host, pid, state, restarts, work)
};

struct RunStatus {
  /// Or running, paused, suspended, recovering, stopping; at the end done, stopped or failed.
  std::string state = "starting";
  std::int64_t step = 0;  ///< The last completed step.
  std::int64_t steps = 0;
  std::string stall;    ///< Who waits for what, and for how long; empty while the run advances.
  std::string failure;  ///< The first cause, with its role and host.
  std::vector<WorkerStatus> workers;

  TROUPE_FIELDS(state, step, steps, stall, failure, workers)
};

}  // namespace troupe
