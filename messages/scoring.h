#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "messages/fields.h"

namespace troupe {

/// Asks for the rewards of a whole group.
struct ScoreRequest {
  std::string prompt;
  std::string label;
  std::vector<std::string> responses;
  std::string messages;  ///< The prompt before any template, as a JSON list of chat messages.
  std::string columns;   ///< The row's other fields, as a JSON object; empty if it has none.

  TROUPE_FIELDS(prompt, label, responses, messages, columns)
};

/// `scored` belongs to rewards that have no right answer.
enum class Verdict : std::uint8_t { scored, correct, wrong, no_answer, unreadable_label, grader_error };
constexpr Verdict last_value(Verdict /*type*/) {
  return Verdict::grader_error;
}

struct Score {
  double reward = 0.0;
  Verdict verdict = Verdict::scored;
  std::string answer;                     ///< What the reward took for the response's answer.
  std::map<std::string, double> metrics;  ///< Their means over a step are logged as reward/NAME.
  std::string error;                      ///< The cause of a `grader_error`.
  std::vector<float> token_rewards;       ///< Where `reward` was earned. Empty puts it all on the last token.

  TROUPE_FIELDS(reward, verdict, answer, metrics, error, token_rewards)
};

}  // namespace troupe
