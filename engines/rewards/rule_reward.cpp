#include "engines/rewards/rule_reward.h"

namespace troupe {

std::vector<Score> RuleReward::score(const ScoreRequest& request) {
  const std::optional<std::string> problem = label_problem(request.label);
  std::vector<Score> scores(request.responses.size(),
                            {.verdict = Verdict::unreadable_label, .error = problem.value_or("")});
  if (problem) return scores;
  for (std::size_t i = 0; i < scores.size(); ++i) {
    try {
      scores[i] = score_one(request, request.responses[i]);
    } catch (const InputError& error) {
      scores[i] = {.verdict = Verdict::grader_error, .error = error.what()};
    }
  }
  return scores;
}

Score RuleReward::judged(std::string_view answer, bool correct) {
  return {.reward = correct ? 1.0 : 0.0,
          .verdict = correct ? Verdict::correct : Verdict::wrong,
          .answer = std::string(answer)};
}

}  // namespace troupe
