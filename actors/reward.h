#pragma once

#include <memory>
#include <span>
#include <string>

#include "actors/runtime/protocol.h"
#include "messages/requests.h"

namespace troupe {

class Reward;

using RewardActor = caf::typed_actor<
    // One finite reward per response, or an error. Scoring starts in the order in which groups come.
    Ask<ScoreRequest, GroupScores>, AskStatus>;

RewardActor spawn_reward(caf::actor_system& system, std::shared_ptr<Reward> reward);

/// Throws RoleError unless there is one score for each response, and every reward is finite in fp32.
void check_scores(std::span<const Score> scores, std::size_t responses, const std::string& label);

}  // namespace troupe
