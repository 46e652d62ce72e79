#pragma once

#include <memory>

#include "actors/runtime/protocol.h"
#include "messages/requests.h"

namespace troupe {

class Reward;

using RewardActor = caf::typed_actor<
    // One finite reward per response, or an error. Scoring starts in the order in which groups come.
    Ask<ScoreRequest, GroupScores>, AskStatus>;

RewardActor spawn_reward(caf::actor_system& system, std::shared_ptr<Reward> reward);

}  // namespace troupe
