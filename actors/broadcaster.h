#pragma once

#include "actors/runtime/protocol.h"
#include "messages/requests.h"

namespace troupe {

/// Answers once the weights are in use.
using AskInstall = Ask<WeightSnapshot, Installed>;
using WeightSubscriber = caf::typed_actor<AskInstall>;

using BroadcasterActor = caf::typed_actor<
    // Publishes a version. Each subscriber has at most one version in flight, so a slow one skips to the newest.
    Tell<WeightSnapshot>,
    // The subscriber is sent the current version, if there is one, and later ones until it ends.
    Tell<Subscribe, WeightSubscriber>, AskStatus>;

BroadcasterActor spawn_broadcaster(caf::actor_system& system);

}  // namespace troupe
