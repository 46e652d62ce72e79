#pragma once

#include <string_view>

#include "engines/rewards/reward.h"

namespace troupe {

/// A reward that looks at one response at a time. If the rule throws InputError, that response alone gets
/// `grader_error`, with the reason as its error.
class RuleReward : public Reward {
 public:
  [[nodiscard]] std::vector<Score> score(const ScoreRequest& request) final;

 protected:
  /// Called only with a label that has no problem.
  [[nodiscard]] virtual Score score_one(const ScoreRequest& request, std::string_view response) const = 0;

  [[nodiscard]] static Score judged(std::string_view answer, bool correct);
};

}  // namespace troupe
