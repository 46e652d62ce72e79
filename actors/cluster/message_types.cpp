#include <caf/actor_system_config.hpp>
#include <caf/make_type_erased_value.hpp>

#include <typeindex>

#include "actors/caf_compat/type_registration.h"
#include "actors/cluster/network_actor_system.h"
#include "actors/cluster/supervisor_protocol.h"
#include "actors/runtime/protocol.h"
#include "messages/cluster.h"
#include "messages/requests.h"

namespace troupe {
void add_message_types(caf::actor_system_config& config) {
  TROUPE_ADD_TYPES(config, GenerateRequest, SampledGroup, PartialsRequest, PartialGroups, UsageRequest, GeneratorUsage,
                   WeightSnapshot, Installed, ScoreRequest, GroupScores, ForwardRequest, ForwardResult,
                   AccumulateRequest, AccumulateResult, StepRequest, StepResult, SnapshotRequest, StateRequest,
                   TrainerState, Done, StatusRequest, RoleStatus, Failure, ModelChoice);
  TROUPE_ADD_TYPES(config, Join, Assignment, Ready, Heartbeat, NodeFailure, Dismissal, FileRequest, Bytes, SetEntry,
                   GetEntry, WeightOffer, Recipients, Delivery, TensorsAddress, NodeActors, NodeHandle);
}

}  // namespace troupe
