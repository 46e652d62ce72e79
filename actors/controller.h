#pragma once

#include <memory>
#include <vector>

#include "actors/broadcaster.h"
#include "actors/generator.h"
#include "actors/reward.h"
#include "actors/runtime/live_run.h"
#include "actors/saver.h"
#include "actors/trainers.h"

namespace troupe {

class Driver;

/// The actors of a run. Those that its driver never calls may be left out.
struct Cast {
  BroadcasterActor broadcaster;
  GeneratorActor generator;
  RewardActor reward;
  PolicyActor policy;
  CriticActor critic;
  SaverActor saver;
  std::int64_t incarnation = 0;  ///< How many controllers the generators have served before.
};

using ControllerActor = caf::typed_actor<Ask<Command, CommandReply>, AskStatus>;

/// Runs `driver` and watches the cast. The controller ends normally when the driver is done, and with the first Failure
/// when a request fails or an actor ends; while the trainers are sound, the driver may save first. An exit message
/// stops it. The driver gets the `standing` orders before any answer from a role, so no step is made without them.
ControllerActor spawn_controller(caf::actor_system& system, const Cast& cast, std::shared_ptr<Driver> driver,
                                 LiveRun* live = nullptr, std::vector<Command> standing = {});

}  // namespace troupe
