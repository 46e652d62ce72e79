#pragma once

#include <caf/actor.hpp>
#include <caf/fwd.hpp>

#include <string>

namespace troupe {

/// Logs `cause`, if there is one, and ends the process at once: with status 1, or else 0. A node has nothing to save,
/// and its engines may be blocked on peers that are gone.
[[noreturn]] void end_node(const std::string& cause);

/// A node's link to the supervisor. It sends heartbeats however busy the engines are, and ends the process when it is
/// dismissed, the controller is gone or silent, or one of the node's actors ends. It takes:
///
/// - Ready with a number of seconds: the node's id, and how long the controller may be silent. Heartbeats begin.
/// - A vector of actors: the node's parts, which it passes on to the supervisor.
/// - One actor: another whose end is the node's.
/// - Failure: the node's last words.
caf::actor spawn_node_agent(caf::actor_system& system, const caf::actor& supervisor);

}  // namespace troupe
