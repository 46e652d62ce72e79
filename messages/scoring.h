#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "messages/fields.h"
#include "messages/sampling.h"

namespace troupe {

/// Asks for the rewards of a whole group.
struct ScoreRequest {
  std::string prompt;
  std::string label;
  std::vector<std::string> responses;
  std::string messages;  ///< The prompt before any template, as a JSON list of chat messages.
  std::string columns;   ///< The row's other fields, as a JSON object; empty if it has none.
  std::vector<Token> prompt_ids;
  std::vector<std::vector<Token>> response_ids;  ///< For each response, as sampled, with the stop token.
  std::vector<Finish> finishes;                  ///< For each response.
  std::int64_t step = 0;  ///< The step that will train on the group or, in an evaluation, that made the weights.
  bool evaluation = false;
  std::string original;                     ///< As in Prompt.
  std::vector<std::string> special_tokens;  ///< The texts of those among the responses' tokens.
  std::string source;                       ///< As in Prompt.

  TROUPE_FIELDS(prompt, label, responses, messages, columns, prompt_ids, response_ids, finishes, step, evaluation,
                original, special_tokens, source)
};

/// `scored` belongs to rewards that have no right answer, and `abstained` to those that chose to give none.
enum class Verdict : std::uint8_t { scored, correct, wrong, no_answer, unreadable_label, grader_error, abstained };
constexpr Verdict last_value(Verdict /*type*/) {
  return Verdict::abstained;
}

struct Score {
  double reward = 0.0;
  Verdict verdict = Verdict::scored;
  std::string answer;                        ///< What the reward took for the response's answer.
  std::map<std::string, double> metrics;     ///< Their means over a step are logged as reward/NAME.
  std::string error;                         ///< The cause of a `grader_error`.
  std::vector<float> token_rewards;          ///< Where `reward` was earned. Empty puts it all on the last token.
  std::map<std::string, std::string> texts;  ///< They go to samples.jsonl.
  /// The response has no reward, and is left out of its group's baseline, the loss and the means. Its verdict is
  /// `abstained`, or `grader_error` if that is the cause.
  bool abstains = false;

  TROUPE_FIELDS(reward, verdict, answer, metrics, error, token_rewards, texts, abstains)
};

}  // namespace troupe
