#include <cmath>

#include "engines/rewards/built_in_rewards.h"
#include "engines/rewards/rule_reward.h"
#include "engines/support/trim.h"
#include "engines/text/unicode/regex.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

std::optional<std::string> blank_label_problem(const std::string& label) {
  if (!trimmed(label).empty()) return std::nullopt;
  return "the label is empty; give the expected answer";
}

class ExactReward final : public RuleReward {
 public:
  [[nodiscard]] std::optional<std::string> label_problem(const std::string& label) const override {
    return blank_label_problem(label);
  }

 protected:
  [[nodiscard]] Score score_one(const ScoreRequest& request, std::string_view response) const override {
    const std::string_view answer = trimmed(response);
    if (answer.empty()) return {.verdict = Verdict::no_answer};
    return judged(answer, answer == trimmed(request.label));
  }
};

class RegexReward final : public RuleReward {
 public:
  explicit RegexReward(const std::string& pattern) : pattern_(pattern) {}

  [[nodiscard]] bool needs_label() const override { return pattern_.group_count() > 0; }

  [[nodiscard]] std::optional<std::string> label_problem(const std::string& label) const override {
    return needs_label() ? blank_label_problem(label) : std::nullopt;
  }

 protected:
  [[nodiscard]] Score score_one(const ScoreRequest& request, std::string_view response) const override {
    const std::optional<RegexMatch> match = pattern_.search(response);
    if (!needs_label()) return judged(match ? match->groups[0].value_or("") : "", match.has_value());
    for (std::size_t group = 1; match && group < match->groups.size(); ++group) {
      const std::string_view answer = trimmed(match->groups[group].value_or(""));
      if (!answer.empty()) return judged(answer, answer == trimmed(request.label));
    }
    return {.verdict = Verdict::no_answer};
  }

 private:
  Regex pattern_;
};

class LengthReward final : public RuleReward {
 public:
  explicit LengthReward(std::int64_t target) : target_(static_cast<double>(target)) {}

  [[nodiscard]] bool needs_label() const override { return false; }

 protected:
  [[nodiscard]] Score score_one(const ScoreRequest& /*request*/, std::string_view response) const override {
    const double miss = std::abs(static_cast<double>(count_characters(response)) - target_);
    return {.reward = miss == 0.0 ? 0.0 : -miss / target_};  // Never minus zero, which logs would show.
  }

 private:
  double target_;
};

}  // namespace

std::shared_ptr<Reward> make_exact_reward(const RewardSettings& /*settings*/) {
  return std::make_shared<ExactReward>();
}

std::shared_ptr<Reward> make_regex_reward(const RewardSettings& settings) {
  if (settings.pattern.empty()) throw InputError("the regex reward needs a pattern; set reward.pattern");
  return std::make_shared<RegexReward>(settings.pattern);
}

std::shared_ptr<Reward> make_length_reward(const RewardSettings& settings) {
  if (settings.target < 1) throw InputError("the length reward needs a reward.target of 1 or more");
  return std::make_shared<LengthReward>(settings.target);
}

}  // namespace troupe
