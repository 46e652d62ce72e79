#include "engines/rewards/trial.h"

#include <fmt/format.h>

#include "engines/rewards/built_in_rewards.h"
#include "engines/rewards/classifier.h"
#include "engines/rewards/math/final_answer.h"
#include "engines/support/interrupt.h"

namespace troupe {
namespace {

std::string knowing_response(const RewardSettings& settings, const std::string& label) {
  if (settings.kind != "math") return label.empty() ? "This is a test." : label;
  const std::string answer = marked_answer(label).empty() ? label : std::string(marked_answer(label));
  return settings.answer == AnswerPlace::strict ? "#### " + answer : "\\boxed{" + answer + "}";
}

Score score_once(RewardSettings settings, const ScoreRequest& request) try {
  settings.retries = 0;
  settings.failure_reward = 0.0;
  Score score = rewards().make(settings.kind, settings)->score(request).at(0);
  if (score.verdict == Verdict::grader_error) throw InputError(score.error);
  score.metrics.erase("retries");
  return score;
} catch (const Interrupted&) {
  throw;
} catch (const std::runtime_error& error) {
  throw InputError(fmt::format("reward: {} fails on the first row, with the response '{}': {}", part_name(settings),
                               request.responses.front(), error.what()));
}

}  // namespace

std::string try_reward(const RewardSettings& settings, ScoreRequest request) {
  std::string lines;
  for (const RewardSettings& part : settings.parts) lines += try_reward(part, request);
  if (!settings.parts.empty()) return lines;

  const std::string response = knowing_response(settings, request.label);
  if (settings.kind == "model") {
    const Classifier classifier(open_model(settings.path, WeightAccess::if_present));
    const std::string text = classifier.text(request, response);
    return fmt::format("reward: {} would read ({} tokens):\n-----\n{}\n-----\n", part_name(settings),
                       classifier.tokens(text).size(), text);
  }
  const bool thinking = settings.kind == "math" && after_thinking(request.prompt, response).empty();
  request.responses = {thinking ? "</think>" + response : response};
  const Score score = score_once(settings, request);
  lines = fmt::format("reward: {} gives the response '{}' {} ({})", part_name(settings), request.responses.front(),
                      score.reward, verdict_name(score.verdict));
  for (const auto& [name, value] : score.metrics) lines += fmt::format(", {} {}", name, value);
  return lines + "\n";
}

}  // namespace troupe
