#pragma once

#include <memory>

#include "actors/broadcaster.h"
#include "actors/runtime/protocol.h"
#include "messages/requests.h"

namespace troupe {

class InferenceEngine;

/// A group that could never finish is answered with an error. Any other failure of the engine ends the actor.
using GeneratorActor = caf::typed_actor<
    // Answers when every response of the group has finished.
    Ask<GenerateRequest, SampledGroup>,
    // Installs the weights atomically, between two decode steps. Unfinished responses continue under them.
    AskInstall, Ask<PartialsRequest, PartialGroups>, Ask<UsageRequest, GeneratorUsage>, AskStatus>;

/// The generator subscribes to `broadcaster`, and so starts from the current weights.
GeneratorActor spawn_generator(caf::actor_system& system, std::shared_ptr<InferenceEngine> engine,
                               const BroadcasterActor& broadcaster);

}  // namespace troupe
