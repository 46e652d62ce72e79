#pragma once

#include <caf/actor.hpp>
#include <caf/fwd.hpp>

#include <map>
#include <string>

#include "messages/cluster.h"

namespace troupe {

/// Empties the table of SetEntry and GetEntry, for trainers that start again.
struct ClearEntries {
  TROUPE_FIELDS()
};

/// What nodes need as they start: the files of `workers` and no others (FileRequest), and the trainers' table.
caf::actor spawn_node_services(caf::actor_system& system, const std::map<std::string, WorkerSpec>& workers);

}  // namespace troupe
