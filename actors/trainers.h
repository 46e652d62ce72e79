#pragma once

#include <memory>

#include "actors/runtime/protocol.h"
#include "messages/requests.h"

namespace troupe {

class TrainingEngine;

/// A trainer serves its requests in the order in which they come. If the engine throws, the answer is an error.
using TrainerActor = caf::typed_actor<
    // Per-token outputs under the present weights.
    Ask<ForwardRequest, ForwardResult>,
    // Adds to the gradient summed since the last step.
    Ask<AccumulateRequest, AccumulateResult>,
    // Applies that gradient, if it is finite, and clears it.
    Ask<StepRequest, StepResult>,
    // A copy of the weights and optimiser state, which later steps do not change.
    Ask<StateRequest, TrainerState>,
    // Restores such a state, and clears the gradient.
    Ask<TrainerState, Done>,
    // Creates or frees a server's model. A trainer that hosts no models answers with an error.
    Ask<ModelChoice, Done>, AskStatus>;

using CriticActor = TrainerActor;
using TeacherActor = TrainerActor;  ///< Its model is frozen, so it serves only forward passes.

/// The policy also gives snapshots of its weights, which later steps do not change.
using PolicyActor = TrainerActor::extend<Ask<SnapshotRequest, WeightSnapshot>>;

/// `reference` answers the forward requests that ask for it.
PolicyActor spawn_policy(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine,
                         std::shared_ptr<TrainingEngine> reference = nullptr);
CriticActor spawn_critic(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine);
TeacherActor spawn_teacher(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine);

}  // namespace troupe
