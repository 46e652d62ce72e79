#pragma once

#include <caf/actor.hpp>

#include <map>
#include <string>

#include "actors/runtime/live_run.h"
#include "actors/runtime/protocol.h"

namespace troupe {

using WatcherActor = caf::typed_actor<Tell<Tick>>;

/// Keeps `live` up to date with the roles of this process, by name, until it is sent an exit. It also explains, there
/// and in the log, a wait of the controller's that lasts far longer than a step.
WatcherActor spawn_watcher(caf::actor_system& system, const std::map<std::string, StatusActor>& roles, LiveRun& live);

}  // namespace troupe
