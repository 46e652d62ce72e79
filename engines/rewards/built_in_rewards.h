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

/// 1 if the final answer and the label are mathematically equal.
std::shared_ptr<Reward> make_math_reward(const RewardSettings& settings);

/// A sequence classifier's one logit. Its weights are loaded when it first scores.
std::shared_ptr<Reward> make_model_reward(const RewardSettings& settings);

/// Scores come from a long-lived child process, which starts on the first request.
std::shared_ptr<Reward> make_command_reward(const RewardSettings& settings);

/// Scores come from an HTTP server.
std::shared_ptr<Reward> make_http_reward(const RewardSettings& settings);

/// The weighted sum of `settings.parts`.
std::shared_ptr<Reward> make_sum_reward(const RewardSettings& settings);

inline constexpr const char* sum_kind = "sum";

/// Scores each group with the one of `settings.parts` that has its source's name, or else with the one that has none.
std::shared_ptr<Reward> make_by_source_reward(const RewardSettings& settings);

inline constexpr const char* by_source_kind = "by_source";

/// What scores that source's groups: a part of `reward`, if that chooses by source, and else the whole.
std::shared_ptr<Reward> reward_for_source(const std::shared_ptr<Reward>& reward, const std::string& source);

/// A part's name in the metrics.
inline const std::string& part_name(const RewardSettings& part) {
  return part.name.empty() ? part.kind : part.name;
}

}  // namespace troupe
