#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "messages/checkpoint.h"
#include "pipelines/deploy/deployment.h"
#include "pipelines/driver/run_observer.h"

namespace troupe {

class Driver;

/// What a run may use besides its roles.
struct RunServices {
  Checkpoints* checkpoints = nullptr;  ///< The run goes on from the newest, and a stop saves another.
  LiveRun* live = nullptr;
  RunObserver* observer = nullptr;  ///< Is told of each rewind.
  std::stop_token stop;
  std::stop_token stop_waiting;  ///< Ends the run, as `stop` does, but only while it waits for its roles to start.
  std::function<void(const TrainResult& failed)> before_restart;
};

/// Makes a driver that goes on from the checkpoint, if there is one.
using MakeDriver = std::function<std::shared_ptr<Driver>(std::optional<Checkpoint>)>;

/// Starts the roles, runs a driver in a controller until it ends, and shuts the deployment down. After each failure
/// that the deployment recovers from, a new driver goes on from the newest checkpoint.
TrainResult run_driver(Deployment& deployment, const MakeDriver& make_driver, const RunServices& services = {});

}  // namespace troupe
