#pragma once

#include "actors/cluster/broadcast.h"
#include "actors/cluster/network_actor_system.h"
#include "actors/reward.h"
#include "actors/trainers.h"

/// What a node and the supervisor say to each other. docs/messages.md gives the order.
namespace troupe {

/// A node as the supervisor sees it.
using NodeHandle = caf::typed_actor<Tell<Dismissal>>;

/// A node's workers, at most one of each role. The others are null.
struct NodeActors {
  ReceiverActor generator;
  RewardActor reward;
  PolicyActor policy;
  CriticActor critic;
  TeacherActor teacher;
  ClusterBroadcasterActor broadcaster;
};

/// Only CAF can serialise its handles, so this is no MessagePack message.
template <class Inspector>
typename Inspector::result_type inspect(Inspector& inspector, NodeActors& actors) {
  return inspector(actors.generator, actors.reward, actors.policy, actors.critic, actors.teacher, actors.broadcaster);
}

/// The supervisor as a node sees it.
using SupervisorHandle = caf::typed_actor<
    // Takes the node's wire version, and answers with the controller's.
    caf::replies_to<Hello, std::int64_t>::with<std::int64_t>,
    // An error refuses the node.
    caf::replies_to<Join, NodeHandle>::with<Assignment>, Tell<Ready, NodeActors>,
    // An error means that the node has been given up.
    Ask<Heartbeat, Done>, Tell<NodeFailure>,
    // These are passed on, to the node services and to the broadcast proxy.
    Tell<SetEntry>, Ask<GetEntry, Bytes>, Ask<FileRequest, Bytes>, Ask<Delivery, TensorsAddress>>;

}  // namespace troupe
