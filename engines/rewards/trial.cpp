#include "engines/rewards/trial.h"

#include <fmt/format.h>

#include "engines/rewards/built_in_rewards.h"
#include "engines/rewards/classifier.h"
#include "engines/rewards/math/final_answer.h"
#include "engines/rewards/math/whole_answer.h"
#include "engines/rewards/remote_reward.h"
#include "engines/support/interrupt.h"
#include "engines/text/text_codec.h"

namespace troupe {
namespace {

std::string knowing_response(const RewardSettings& settings, const std::string& label) {
  if (settings.kind != "math") return label.empty() ? "This is a test." : label;
  const std::string answer = expected_answer(label);
  return settings.answer == AnswerPlace::strict ? "#### " + answer : "\\boxed{" + answer + "}";
}

Score score_once(RewardSettings settings, const ScoreRequest& request) {
  settings.retries = 0;
  settings.outage_seconds = 0.0;
  settings.failure_reward.reset();
  settings.abstain_on_failure = false;
  std::string cause;
  try {
    Score score = rewards().make(settings.kind, settings)->score(request).at(0);
    score.metrics.erase("retries");
    if (score.verdict != Verdict::grader_error) return score;
    cause = score.error;
  } catch (const Interrupted&) {
    throw;
  } catch (const RewardFailure& failure) {
    cause = failure.cause;
  } catch (const std::runtime_error& error) {
    cause = error.what();
  }
  throw InputError(fmt::format("reward: {} fails on the first row, with the response '{}': {}", part_name(settings),
                               request.responses.front(), cause));
}

}  // namespace

std::string try_reward(const RewardSettings& settings, ScoreRequest request, const TextCodec* codec) {
  std::string lines;
  for (const RewardSettings& part : settings.parts) lines += try_reward(part, request, codec);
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
  request.finishes = {Finish::stop};
  if (codec != nullptr) request.response_ids = {codec->encode(request.responses.front(), /*add_special_tokens=*/false)};
  const Score score = score_once(settings, request);
  lines = fmt::format("reward: {} gives the response '{}' {} ({})", part_name(settings), request.responses.front(),
                      score.abstains ? "no reward" : fmt::to_string(score.reward), verdict_name(score.verdict));
  for (const auto& [name, value] : score.metrics) lines += fmt::format(", {} {}", name, value);
  for (const auto& [name, text] : score.texts) lines += fmt::format(", {} '{}'", name, text);
  return lines + "\n";
}

}  // namespace troupe
