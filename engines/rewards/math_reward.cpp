#include "engines/rewards/built_in_rewards.h"
#include "engines/rewards/final_answer.h"
#include "engines/rewards/quantity.h"
#include "engines/rewards/rule_reward.h"

namespace troupe {
namespace {

/// A label is the answer itself, or a worked solution that marks it.
std::optional<Quantity> read_label(std::string_view label) {
  const std::string_view marked = marked_answer(label);
  return read_quantity(marked.empty() ? label : marked);
}

class MathReward final : public RuleReward {
 public:
  explicit MathReward(AnswerPlace place) : place_(place) {}

  [[nodiscard]] std::optional<std::string> label_problem(const std::string& label) const override {
    if (read_label(label)) return std::nullopt;
    return "the math reward needs a number, alone or marked by #### or \\boxed{}; for other answers set reward.kind "
           "to exact or regex";
  }

 protected:
  [[nodiscard]] Score score_one(const ScoreRequest& request, std::string_view response) const override {
    const std::string_view conclusion = after_thinking(request.prompt, response);
    std::string_view answer = marked_answer(conclusion);
    if (answer.empty() && place_ == AnswerPlace::last_number) answer = last_number(conclusion);
    if (answer.empty()) return {.verdict = Verdict::no_answer};

    const std::optional<Quantity> given = read_quantity(answer);
    const std::optional<Quantity> expected = read_label(request.label);
    return judged(answer, given && expected && same_quantity(*given, *expected));
  }

 private:
  AnswerPlace place_;
};

}  // namespace

std::shared_ptr<Reward> make_math_reward(const RewardSettings& settings) {
  return std::make_shared<MathReward>(settings.answer);
}

}  // namespace troupe
