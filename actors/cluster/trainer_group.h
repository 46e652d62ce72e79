#pragma once

#include <vector>

#include "actors/trainers.h"

namespace troupe {

/// Data-parallel ranks behind one handle. It shares out each batch by tokens, has them all take each step, and reads
/// weights from the first. A group of critics must not be asked for a snapshot.
PolicyActor spawn_trainer_group(caf::actor_system& system, const std::vector<PolicyActor>& ranks);

}  // namespace troupe
