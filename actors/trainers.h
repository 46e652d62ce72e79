#pragma once

#include <memory>

#include "actors/runtime/protocol.h"
#include "messages/requests.h"

namespace troupe {

class TrainingEngine;

/// A trainer serves its requests in the order in which they come. One that its engine fails is answered with an error.
using TrainerActor = caf::typed_actor<
    // Per-token outputs under the present weights.
    Ask<ForwardRequest, ForwardResult>,
    // Adds to the gradient summed since the last step.
    Ask<AccumulateRequest, AccumulateResult>,
    // Applies that gradient, if it is finite, and clears it.
    Ask<StepRequest, StepResult>,
    // Weights and optimiser state, which later steps leave alone.
    Ask<StateRequest, TrainerState>,
    // Goes back to such a state, and clears the gradient.
    Ask<TrainerState, Done>,
    // Creates or frees a server's model. A trainer that hosts no models answers with an error.
    Ask<ModelChoice, Done>, AskStatus>;

using CriticActor = TrainerActor;

/// The policy also gives snapshots of its weights, which later steps leave alone.
using PolicyActor = TrainerActor::extend<Ask<SnapshotRequest, WeightSnapshot>>;

/// `reference` answers the forward requests that ask for it.
PolicyActor spawn_policy(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine,
                         std::shared_ptr<TrainingEngine> reference = nullptr);
CriticActor spawn_critic(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine);

}  // namespace troupe
