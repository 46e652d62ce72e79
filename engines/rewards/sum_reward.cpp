#include <algorithm>
#include <iterator>
#include <list>
#include <stdexcept>

#include "engines/rewards/built_in_rewards.h"
#include "engines/rewards/lending_pool.h"

namespace troupe {
namespace {

struct Part {
  explicit Part(const RewardSettings& settings)
      : name(part_name(settings)),
        weight(settings.weight),
        reward(rewards().make(settings.kind, settings)),
        pool(std::vector(static_cast<std::size_t>(reward->concurrency()), reward)) {}

  std::string name;
  double weight;
  std::shared_ptr<Reward> reward;
  LendingPool<Reward> pool;  ///< Limits concurrent calls: the sum may have more threads than this part allows.
};

bool chose_to_abstain(const Score& score) {
  return score.verdict == Verdict::abstained;
}

void add_details(const Part& part, const Score& score, Score& total) {
  for (const auto& [name, value] : score.metrics) total.metrics[part.name + "/" + name] = value;
  for (const auto& [name, text] : score.texts) total.texts[part.name + "/" + name] = text;
  if (total.answer.empty()) total.answer = score.answer;
  if (total.error.empty() && !score.error.empty()) total.error = part.name + ": " + score.error;
}

/// The verdict comes from the first part that judges correctness, unless some part has failed or abstained.
void add_reward(const Part& part, const Score& score, Score& total) {
  if (score.abstains) {
    total.abstains = true;
  } else {
    total.reward += part.weight * score.reward;
    total.metrics[part.name] = score.reward;
  }
  if (total.verdict == Verdict::grader_error) return;
  if (total.verdict == Verdict::scored || score.verdict == Verdict::grader_error || score.abstains) {
    total.verdict = score.verdict;
  }
}

class SumReward final : public Reward {
 public:
  explicit SumReward(const std::vector<RewardSettings>& parts) {
    if (parts.empty()) throw InputError("a sum needs at least one reward");
    for (const RewardSettings& part : parts) {
      if (std::ranges::count(parts, part_name(part), part_name) > 1) {
        throw InputError("two rewards in the list are called '" + part_name(part) + "'; give each its own name");
      }
      try {
        parts_.emplace_back(part);
      } catch (const InputError& error) {
        throw InputError(part_name(part) + ": " + error.what());
      }
    }
  }

  [[nodiscard]] std::vector<Score> score(const ScoreRequest& request) override {
    std::vector<Score> totals(request.responses.size());
    bool some_part_applies = false;
    for (Part& part : parts_) {
      const std::vector<Score> scores = part.pool.borrow()->score(request);
      if (scores.size() != totals.size()) throw std::runtime_error(part.name + " did not give one score a response");
      // A part that abstains for the whole group does not apply to this row, and is left out. Leaving it out for only
      // some responses would rank them unfairly against the rest of their group.
      const bool applies = !std::ranges::all_of(scores, chose_to_abstain);
      some_part_applies = some_part_applies || applies;
      for (std::size_t i = 0; i < totals.size(); ++i) {
        add_details(part, scores[i], totals[i]);
        if (applies) add_reward(part, scores[i], totals[i]);
      }
    }
    if (some_part_applies) return totals;
    for (Score& total : totals) {
      total.verdict = Verdict::abstained;
      total.abstains = true;
    }
    return totals;
  }

  [[nodiscard]] std::vector<std::string> needed_columns() override {
    std::vector<std::string> columns;
    for (Part& part : parts_) std::ranges::copy(part.pool.borrow()->needed_columns(), std::back_inserter(columns));
    return columns;
  }

  [[nodiscard]] std::string stall() const override {
    for (const Part& part : parts_) {
      if (std::string text = part.reward->stall(); !text.empty()) return text;
    }
    return "";
  }

  [[nodiscard]] int concurrency() const override {
    int most = 1;
    for (const Part& part : parts_) most = std::max(most, part.reward->concurrency());
    return most;
  }

  [[nodiscard]] bool needs_label() const override {
    return std::ranges::any_of(parts_, [](const Part& part) { return part.reward->needs_label(); });
  }

  [[nodiscard]] std::optional<std::string> label_problem(const std::string& label) const override {
    for (const Part& part : parts_) {
      if (auto problem = part.reward->label_problem(label)) return problem;
    }
    return std::nullopt;
  }

 private:
  std::list<Part> parts_;
};

}  // namespace

std::shared_ptr<Reward> make_sum_reward(const RewardSettings& settings) {
  return std::make_shared<SumReward>(settings.parts);
}

}  // namespace troupe
