#pragma once

#include <vector>

#include "actors/trainers.h"

namespace troupe {

struct TrainerLayout {
  std::size_t tensor_parallel = 1;  ///< The size of a group of consecutive ranks that get the same batch.
  /// With FSDP every rank holds a shard. Without, the first tensor-parallel group is a whole model.
  bool sharded = false;
};

/// A trainer's ranks behind one handle. It splits each batch by tokens among the data-parallel ranks, has them all take
/// each step, and joins the shards of their weights.
PolicyActor spawn_policy_group(caf::actor_system& system, const std::vector<PolicyActor>& ranks,
                               TrainerLayout layout = {});
TrainerActor spawn_trainer_group(caf::actor_system& system, const std::vector<TrainerActor>& ranks,
                                 TrainerLayout layout = {});

}  // namespace troupe
