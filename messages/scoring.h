#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "messages/fields.h"

namespace troupe {

/// Asks for the rewards of a whole group.
struct ScoreRequest {
  std::string prompt;
  std::string label;
  std::vector<std::string> responses;

  TROUPE_FIELDS(prompt, label, responses)
};

/// `scored` belongs to rewards that have no right answer.
enum class Verdict : std::uint8_t { scored, correct, wrong, no_answer, unreadable_label, grader_error };
constexpr Verdict last_value(Verdict /*type*/) {
  return Verdict::grader_error;
}

struct Score {
  double reward = 0.0;
  Verdict verdict = Verdict::scored;
  std::string answer;  ///< What the reward took for the response's answer.

  TROUPE_FIELDS(reward, verdict, answer)
};

}  // namespace troupe
