#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <string>

#include "actors/driver.h"

namespace troupe {

/// Throws RoleError unless there is one score for each response, and every reward is finite in fp32.
inline void check_scores(std::span<const Score> scores, std::size_t responses, const std::string& label) {
  if (scores.size() != responses) {
    throw RoleError(role::reward, "gave " + std::to_string(scores.size()) + " scores for " + std::to_string(responses) +
                                      " responses");
  }
  const auto fits = [](double reward) { return std::abs(reward) <= std::numeric_limits<float>::max(); };
  for (const Score& score : scores) {
    if (score.verdict == Verdict::abstained && !score.abstains) {
      throw RoleError(role::reward, "gave the verdict abstained to a score that does not set `abstains`");
    }
    if (!fits(score.reward) || !std::ranges::all_of(score.token_rewards, fits)) {
      throw RoleError(role::reward, "gave a reward that is not finite, for the label '" + label + "'");
    }
  }
}

}  // namespace troupe
