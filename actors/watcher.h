#pragma once

#include <caf/actor.hpp>

#include <map>
#include <string>

#include "actors/runtime/live_run.h"
#include "actors/runtime/protocol.h"

namespace troupe {

using WatcherActor = caf::typed_actor<Tell<Tick>>;

/// Polls the status of this process's `roles` into `live`, until it is sent an exit. When the controller waits far
/// longer than a step takes, it reports the stall in `live` and in the log.
WatcherActor spawn_watcher(caf::actor_system& system, const std::map<std::string, StatusActor>& roles, LiveRun& live);

}  // namespace troupe
