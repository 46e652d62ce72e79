#pragma once

#include <caf/actor.hpp>
#include <caf/fwd.hpp>

namespace troupe {

/// The controller's end of the broadcast. Nodes talk only to the controller's process, so this stands between the
/// controller, the broadcaster and the generators, and tells a new broadcaster all that the last one knew. It takes:
///
/// - WeightSnapshot: publishes a version that is in a trainer's process, and tells `supervisor` with Installed.
/// - WeightOffer without a source: withdraws it, and every later one of an earlier incarnation.
/// - Subscribe with a ClusterBroadcasterActor; Recipient with a ReceiverActor; and Member, for a node that is gone.
/// - Delivery. A generator that keeps failing one is reported to `supervisor` with NodeFailure.
caf::actor spawn_broadcast_proxy(caf::actor_system& system, const caf::actor& supervisor);

}  // namespace troupe
