#pragma once

#include <map>
#include <string>

#include "actors/runtime/protocol.h"
#include "messages/cluster.h"

namespace troupe {

/// Empties the rendezvous table (SetEntry and GetEntry) when the trainers restart.
struct ClearEntries {
  TROUPE_FIELDS()
};

using NodeServicesActor =
    caf::typed_actor<Ask<FileRequest, Bytes>, Tell<SetEntry>, Ask<GetEntry, Bytes>, Tell<ClearEntries>>;

/// Serves what nodes need as they start: the files of `workers` and no others (FileRequest), and the rendezvous table.
NodeServicesActor spawn_node_services(caf::actor_system& system, const std::map<std::string, WorkerSpec>& workers);

}  // namespace troupe
