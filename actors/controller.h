#pragma once

#include <memory>
#include <vector>

#include "actors/actor_factories.h"
#include "actors/runtime/live_run.h"
#include "actors/saver.h"
#include "messages/steering.h"

namespace troupe {

class Driver;

using ControllerActor = caf::typed_actor<Ask<Command, CommandReply>, AskStatus>;

struct ControllerSettings {
  Actors actors;  ///< Those that the driver never calls may be left out, and so may the saver.
  SaverActor saver;
  std::int64_t incarnation = 0;  ///< How many controllers the generators have served before.
  LiveRun* live = nullptr;
  /// The driver gets these before any answer from a role, so no step is made without them.
  std::vector<Command> standing;
};

/// Runs `driver` and monitors the actors. The controller ends normally when the driver is done, and with the first
/// Failure when a request fails or an actor ends; while the trainers are sound, the driver may save first. An exit
/// message stops it.
ControllerActor spawn_controller(caf::actor_system& system, std::shared_ptr<Driver> driver,
                                 ControllerSettings settings);

}  // namespace troupe
