#pragma once

#include <memory>

#include "engines/rewards/reward.h"

namespace troupe {

/// 1 if the response equals the label, both trimmed.
std::shared_ptr<Reward> make_exact_reward(const RewardSettings& settings);

/// 1 if the pattern's first match captures the label or, for a pattern without a group, if it matches at all.
std::shared_ptr<Reward> make_regex_reward(const RewardSettings& settings);

/// -|characters - target| / target.
std::shared_ptr<Reward> make_length_reward(const RewardSettings& settings);

/// 1 if the final answer and the label are the same number.
std::shared_ptr<Reward> make_math_reward(const RewardSettings& settings);

}  // namespace troupe
