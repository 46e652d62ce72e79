#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <stop_token>

#include "engines/network/network.h"
#include "messages/train_result.h"

namespace troupe {

struct Actors;
class ActorSystem;
class LiveRun;
struct RunPlan;

/// Provides a run's actors, from this process or from a cluster. Weights that a run ends with can be read for as long
/// as its deployment lives.
class Deployment {
 public:
  virtual ~Deployment() = default;

  /// Where the controller is to run.
  virtual ActorSystem& actor_system() = 0;

  /// Waits until every role is ready, and fills in `actors`. Returns how the run ended if they never will be.
  virtual std::optional<TrainResult> start(Actors& actors, const std::stop_token& stop) = 0;

  /// How many times the trainers have been replaced, as of the last `start`.
  [[nodiscard]] virtual std::int64_t incarnation() const { return 0; }

  /// Whether a run that failed can go back to its last checkpoint, with the trainers that `start` gives next.
  /// If not, it may correct `failure` to the first cause.
  virtual bool recover(Failure& /*failure*/) { return false; }

  /// Ends all the work. The actor system is gone afterwards.
  virtual void shutdown() = 0;

  /// Whether the roles are in this process.
  [[nodiscard]] virtual bool is_inline() const = 0;
};

struct DeploymentSettings {
  Network network;
  std::filesystem::path keys_file;
  std::filesystem::path logs;
};

/// The roles of a run or a server, where its `cluster` section puts them. `plan` and `live` must outlive them.
std::unique_ptr<Deployment> make_deployment(const RunPlan& plan, const DeploymentSettings& settings, LiveRun& live);

/// Sets `ending`, `cause` and the text of `failure`, and leaves the rest of the result as it is.
void mark_failed(TrainResult& result, Failure cause);

}  // namespace troupe
