#pragma once

#include <string>

#include "engines/rewards/reward.h"

namespace troupe {

class TextCodec;

/// Dry-runs the reward: each part scores a response made from the label. Returns a report, in whole lines. A reward
/// model only tokenises the response, so that no weights are loaded. `codec` gives the response its token ids. Throws
/// InputError if a part fails.
std::string try_reward(const RewardSettings& settings, ScoreRequest request, const TextCodec* codec = nullptr);

}  // namespace troupe
