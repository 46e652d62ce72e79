#include <algorithm>

#include "engines/rewards/built_in_rewards.h"
#include "engines/rewards/math/final_answer.h"
#include "engines/rewards/math/grader.h"
#include "engines/rewards/math/whole_answer.h"
#include "engines/rewards/rule_reward.h"
#include "engines/support/error.h"
#include "engines/support/trim.h"

namespace troupe {
namespace {

class MathReward final : public RuleReward {
 public:
  explicit MathReward(AnswerPlace place) : place_(place) {}

  [[nodiscard]] std::optional<std::string> label_problem(const std::string& label) const override {
    // With one backslash, JSON (like C++) reads each of these as a control character and letters.
    for (const char* mangled : {"\frac", "\text", "\tfrac", "\times", "\boxed", "\binom", "\begin", "\beta", "\right",
                                "\theta", "\triangle"}) {
      if (label.find(mangled) != std::string::npos) return R"(in JSON, give a LaTeX command two backslashes: \\frac)";
    }
    try {
      if (has_other_answers(label)) return "it boxes several answers; give one, or list them all in one box";
      return math::label_problem(expected_answer(label));
    } catch (const InputError&) {
      return "its boxes are too long or too intricate; give the answer alone";
    }
  }

 protected:
  [[nodiscard]] Score score_one(const ScoreRequest& request, std::string_view response) const override {
    const std::string_view conclusion = after_thinking(request.prompt, response);
    const std::string marked = whole_answer(conclusion);
    Score score = compare(marked, request);
    if (place_ != AnswerPlace::last_number || score.verdict == Verdict::correct) return score;
    // Models also write a sentence or a heading after ####, and that does not count as a marked answer.
    if (!marked.empty() && !math::is_prose(marked)) return score;
    const std::string_view number = last_number(conclusion);
    return number.empty() ? score : compare(number, request);
  }

 private:
  [[nodiscard]] static Score compare(std::string_view answer, const ScoreRequest& request) {
    if (answer.empty()) return {.verdict = Verdict::no_answer};
    return judged(answer, math::matches(answer, expected_answer(request.label)));
  }

  AnswerPlace place_;
};

std::string without_commas(std::string_view text) {
  std::string result(text);
  std::erase(result, ',');
  return result;
}

std::string strict_label(std::string_view label) {
  const std::string_view marked = marked_answer(label);
  return without_commas(marked.empty() ? trimmed(label) : marked);
}

/// SkyRL's rule for GSM8K, kept as it is so that scores can be compared: text against text, thinking included.
class StrictMathReward final : public RuleReward {
 public:
  [[nodiscard]] std::optional<std::string> label_problem(const std::string& label) const override {
    const std::string number = strict_label(label);
    if (several_boxes(label).listed.size() < 2 && !number.empty() && first_hashed_number("#### " + number) == number)
      return std::nullopt;
    return "reward.answer: strict needs a plain number, alone or after ####";
  }

 protected:
  [[nodiscard]] Score score_one(const ScoreRequest& request, std::string_view response) const override {
    const std::string_view answer = first_hashed_number(response);
    if (answer.empty()) return {.verdict = Verdict::no_answer};
    return judged(answer, without_commas(answer) == strict_label(request.label));
  }
};

}  // namespace

std::shared_ptr<Reward> make_math_reward(const RewardSettings& settings) {
  if (settings.answer == AnswerPlace::strict) return std::make_shared<StrictMathReward>();
  return std::make_shared<MathReward>(settings.answer);
}

}  // namespace troupe
