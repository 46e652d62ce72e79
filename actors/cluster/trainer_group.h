#pragma once

#include <vector>

#include "actors/trainers.h"

namespace troupe {

struct TrainerLayout {
  std::size_t tensor_parallel = 1;  ///< So many neighbouring ranks get the same batch.
  bool sharded = false;             ///< All ranks hold pieces of the model, and not just the first of those teams.
};

/// A trainer's ranks behind one handle. It shares out each batch by tokens, has them all take each step, and joins the
/// pieces of their weights. A group of critics must not be asked for a snapshot.
PolicyActor spawn_trainer_group(caf::actor_system& system, const std::vector<PolicyActor>& ranks,
                                TrainerLayout layout = {});

}  // namespace troupe
