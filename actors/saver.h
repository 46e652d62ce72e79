#pragma once

#include <caf/allowed_unsafe_message_type.hpp>

#include "actors/runtime/protocol.h"
#include "messages/checkpoint.h"
#include "messages/requests.h"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Checkpoint)

namespace troupe {

/// Writes checkpoints in the background, in the controller's process.
using SaverActor = caf::typed_actor<Ask<Checkpoint, Done>, AskStatus>;

SaverActor spawn_saver(caf::actor_system& system, Checkpoints& checkpoints);

}  // namespace troupe
