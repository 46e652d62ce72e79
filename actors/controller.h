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
  Actors actors;  ///< Actors that the driver never calls may be null, and so may the saver.
  SaverActor saver;
  /// How many times the trainers have been restarted. Generators drop the work of an earlier incarnation.
  std::int64_t incarnation = 0;
  LiveRun* live = nullptr;
  /// Commands that an earlier controller accepted. The driver gets them before any role replies, so they hold from its
  /// first step.
  std::vector<Command> standing;
};

/// Runs `driver` and monitors the actors. The controller ends normally when the driver is done, and with the first
/// Failure when a request fails or an actor ends; while the trainers are healthy, the driver may save first. An exit
/// message stops it.
ControllerActor spawn_controller(caf::actor_system& system, std::shared_ptr<Driver> driver,
                                 ControllerSettings settings);

}  // namespace troupe
