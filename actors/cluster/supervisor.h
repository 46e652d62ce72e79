#pragma once

#include <caf/actor.hpp>
#include <caf/allowed_unsafe_message_type.hpp>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/cluster/trainer_group.h"
#include "actors/controller.h"
#include "messages/cluster.h"
#include "pipelines/launch/launcher.h"

namespace troupe {

struct SupervisorSettings {
  ClusterConfig cluster;
  std::vector<NodePlan> nodes;
  std::string config;                         ///< For the nodes, as YAML.
  std::map<std::string, WorkerSpec> workers;  ///< What a worker of each role is sent, but for its rank and devices.
  std::map<std::string, TrainerLayout> layouts;
  std::int64_t generator_capacity = 0;
  std::int64_t reward_capacity = 0;
  LiveRun* live = nullptr;
};

/// Has the nodes launched. It comes once the supervisor has an address.
struct Begin {
  std::shared_ptr<Launcher> launcher;
};

/// These three are answered at once with a Muster, which may say to ask again.
struct Assemble {};
/// Asks whether a controller's failure came from a lost trainer or a failed transfer.
struct Inquire {
  Failure failure;
};
/// Ends the nodes: those that hold the weights only if `all`. The answer is settled when they have gone.
struct Release {
  bool all = false;
};

struct ClusterStatus {
  bool settled = false;
  Cast cast;                       ///< For Assemble.
  bool can_recover = false;        ///< For Inquire.
  std::optional<Failure> failure;  ///< Of the cluster, for good.
};

/// The one actor that nodes can reach. It gives them their assignments, keeps the roles' handles up to date as they
/// come and go, and ends every actor that it made when it is sent an exit.
caf::actor spawn_supervisor(caf::actor_system& system, const SupervisorSettings& settings);

}  // namespace troupe

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Begin)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Assemble)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Inquire)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Release)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::ClusterStatus)
