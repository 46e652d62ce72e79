#pragma once

#include <memory>

#include "actors/runtime/protocol.h"
#include "messages/requests.h"

namespace troupe {

class TrainingEngine;

/// A trainer serves its requests in the order in which they come. One that its engine fails is answered with an error.
using CriticActor = caf::typed_actor<
    // Per-token outputs under the present weights.
    Ask<ForwardRequest, ForwardResult>,
    // Adds to the gradient summed since the last step.
    Ask<AccumulateRequest, AccumulateResult>,
    // Applies that gradient, if it is finite, and clears it.
    Ask<StepRequest, StepResult>, AskStatus>;

/// The policy also gives snapshots of its weights, which later steps leave alone.
using PolicyActor = CriticActor::extend<Ask<SnapshotRequest, WeightSnapshot>>;

PolicyActor spawn_policy(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine);
CriticActor spawn_critic(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine);

}  // namespace troupe
