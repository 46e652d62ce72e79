#pragma once

#include <optional>
#include <stop_token>

#include "pipelines/driver/run_outcome.h"

namespace troupe {

struct Cast;
class ActorSystem;

/// Provides a run's actors, from this process or from a cluster. Weights that a run ends with can be read for as long
/// as its company lives.
class Deployment {
 public:
  virtual ~Deployment() = default;

  /// Where the controller is to run.
  virtual ActorSystem& actor_system() = 0;

  /// Waits until every role is ready, and fills in `cast`. Returns how the run ended if they never will be.
  virtual std::optional<RunOutcome> start(Cast& cast, const std::stop_token& stop) = 0;

  /// Whether a run that failed can go back to its last checkpoint, with the trainers that `start` gives next.
  /// If not, it may correct `failure` to the first cause.
  virtual bool recover(RunOutcome& /*failure*/) { return false; }

  /// Ends all the work. The stage is gone afterwards.
  virtual void shutdown() = 0;

  /// Whether the roles are in this process.
  [[nodiscard]] virtual bool is_inline() const = 0;
};

}  // namespace troupe
