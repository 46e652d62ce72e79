#pragma once

#include <memory>

#include "actors/runtime/protocol.h"
#include "messages/requests.h"

namespace troupe {

class Reward;

using RewardActor = caf::typed_actor<
    // One finite reward per response, or an error. Groups are scored in the order in which they come.
    Ask<ScoreRequest, GroupScores>, AskStatus>;

RewardActor spawn_reward(caf::actor_system& system, std::shared_ptr<Reward> reward);

}  // namespace troupe
