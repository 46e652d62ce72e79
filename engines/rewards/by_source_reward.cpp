#include <map>

#include "engines/rewards/built_in_rewards.h"
#include "engines/rewards/lending_pool.h"

namespace troupe {
namespace {

class BySourceReward final : public Reward {
 public:
  explicit BySourceReward(const std::vector<RewardSettings>& parts) {
    for (const RewardSettings& part : parts) {
      try {
        choices_.try_emplace(part.name, rewards().make(part.kind, part));
      } catch (const InputError& error) {
        throw InputError((part.name.empty() ? "" : "the source " + part.name + ": ") + error.what());
      }
    }
  }

  [[nodiscard]] std::vector<Score> score(const ScoreRequest& request) override {
    return choice_for(request.source).pool.borrow()->score(request);
  }

  [[nodiscard]] int concurrency() const override {
    int all = 0;
    for (const auto& [name, choice] : choices_) all += choice.reward->concurrency();
    return all;
  }

  [[nodiscard]] std::string stall() const override {
    for (const auto& [name, choice] : choices_) {
      if (std::string text = choice.reward->stall(); !text.empty()) return text;
    }
    return "";
  }

  [[nodiscard]] std::shared_ptr<Reward> part_for(const std::string& source) { return choice_for(source).reward; }

 private:
  struct Choice {
    explicit Choice(const std::shared_ptr<Reward>& made)
        : reward(made), pool(std::vector(static_cast<std::size_t>(made->concurrency()), made)) {}

    std::shared_ptr<Reward> reward;
    LendingPool<Reward> pool;  ///< Keeps each reward to its own concurrency.
  };

  Choice& choice_for(const std::string& source) { return choices_.at(choices_.contains(source) ? source : ""); }

  std::map<std::string, Choice> choices_;
};

}  // namespace

std::shared_ptr<Reward> make_by_source_reward(const RewardSettings& settings) {
  return std::make_shared<BySourceReward>(settings.parts);
}

std::shared_ptr<Reward> reward_for_source(const std::shared_ptr<Reward>& reward, const std::string& source) {
  auto* const chooser = dynamic_cast<BySourceReward*>(reward.get());
  return chooser == nullptr ? reward : chooser->part_for(source);
}

}  // namespace troupe
