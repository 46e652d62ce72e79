#pragma once

#include <string>
#include <vector>

#include "actors/cluster/supervisor_protocol.h"

namespace troupe {

/// Logs `cause`, if there is one, and ends the process at once: with status 1, or else 0. A node has nothing to save,
/// and its engines may be blocked on peers that are gone.
[[noreturn]] void end_node(const std::string& cause);

struct StartHeartbeats {
  std::int64_t node = 0;
  double patience_seconds = 0.0;  ///< How long the controller may be silent.

  TROUPE_FIELDS(node, patience_seconds)
};

using NodeAgentActor = NodeHandle::extend<Tell<StartHeartbeats>,
                                          // The node's workers, for the supervisor, and the same in the assignment's
                                          // order, for the heartbeats.
                                          Tell<NodeActors, std::vector<StatusActor>>,
                                          // Another actor to monitor: the node fails if it ends.
                                          Tell<StatusActor>,
                                          // Failure says why the node cannot go on. NodeFailure reports a signal that
                                          // the process received.
                                          Tell<Failure>, Tell<NodeFailure>, Tell<Tick>>;

/// A node's link to the supervisor. It sends heartbeats however busy the engines are, and ends the process when it is
/// dismissed, the controller is gone or silent, or one of the node's actors ends.
NodeAgentActor spawn_node_agent(caf::actor_system& system, const SupervisorHandle& supervisor);

}  // namespace troupe
