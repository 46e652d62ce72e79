#pragma once

#include <caf/allowed_unsafe_message_type.hpp>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/actor_factories.h"
#include "actors/cluster/membership.h"
#include "actors/cluster/supervisor_protocol.h"
#include "actors/cluster/trainer_group.h"
#include "actors/runtime/live_run.h"
#include "messages/cluster.h"

namespace troupe {

struct SupervisorSettings {
  SupervisionLimits limits;
  std::vector<NodePlan> nodes;
  std::string config;                         ///< For the nodes, as YAML.
  std::map<std::string, WorkerSpec> workers;  ///< What a worker of each role is sent, except its rank and devices.
  std::map<std::string, TrainerLayout> layouts;
  std::int64_t generator_capacity = 0;
  std::int64_t reward_capacity = 0;
  LiveRun* live = nullptr;
};

/// Launches the nodes. It is sent once the supervisor has an address.
struct LaunchNodes {
  std::shared_ptr<Launcher> launcher;
};

/// Asks for the roles' handles, which are there once every node is ready.
struct AwaitRoles {};

/// Asks whether a controller's failure came from a lost trainer or a failed transfer.
struct DiagnoseFailure {
  Failure failure;
};

/// Ends the nodes, and the trainers' nodes only if `all`. The answer is settled when they have gone.
struct ReleaseNodes {
  bool all = false;
};

/// The supervisor answers at once. Until it is settled, ask again.
struct ClusterStatus {
  bool settled = false;
  Actors actors;                   ///< For AwaitRoles.
  std::int64_t incarnation = 0;    ///< For AwaitRoles: how many times the trainers have been replaced.
  bool can_recover = false;        ///< For DiagnoseFailure.
  std::optional<Failure> failure;  ///< Set once the cluster has failed for good.
};

/// The supervisor's whole interface, which only the controller's process uses.
using SupervisorActor = SupervisorHandle::extend<Tell<LaunchNodes>, Ask<AwaitRoles, ClusterStatus>,
                                                 Ask<DiagnoseFailure, ClusterStatus>, Ask<ReleaseNodes, ClusterStatus>,
                                                 // A version has been published.
                                                 Tell<Installed>,
                                                 // Fails the cluster for good.
                                                 Tell<Failure>, Tell<Tick>>;

/// The one actor that nodes can reach. It gives them their assignments, keeps the roles' handles up to date as they
/// come and go, and ends every actor that it made when it is sent an exit.
SupervisorActor spawn_supervisor(caf::actor_system& system, const SupervisorSettings& settings);

}  // namespace troupe

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::LaunchNodes)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::AwaitRoles)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::DiagnoseFailure)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::ReleaseNodes)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::ClusterStatus)
