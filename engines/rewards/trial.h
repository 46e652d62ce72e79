#pragma once

#include <string>

#include "engines/rewards/reward.h"

namespace troupe {

class TextCodec;

/// Has each part of the reward score the response that a model which knew the label might give, and says what came of
/// it, in whole lines. A reward model only reads it, so that no weights are loaded. Throws InputError if a part fails.
/// `codec` gives the response its ids.
std::string try_reward(const RewardSettings& settings, ScoreRequest request, const TextCodec* codec = nullptr);

}  // namespace troupe
