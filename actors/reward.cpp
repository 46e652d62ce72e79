#include "actors/reward.h"

#include <caf/actor_system.hpp>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "actors/runtime/engine_actor.h"
#include "actors/runtime/role_error.h"
#include "engines/rewards/reward.h"

namespace troupe {
namespace {

GroupScores checked_scores(Reward& reward, const ScoreRequest& request) {
  std::vector<Score> scores = reward.score(request);
  check_scores(scores, request.responses.size(), request.label);
  return {std::move(scores)};
}

class Scorer final : public EngineActor<RewardActor> {
 public:
  Scorer(caf::actor_config& config, std::shared_ptr<Reward> reward)
      : EngineActor(config, role::reward, reward->concurrency()), reward_(std::move(reward)) {}

  behavior_type make_behavior() override {
    return {
        [this](ScoreRequest& message) {
          return compute("scoring", [this, group = std::move(message)] { return checked_scores(*reward_, group); });
        },
        [this](StatusRequest) {
          RoleStatus status = work_status();
          status.stall = reward_->stall();
          return status;
        },
        on_handed_back(),
    };
  }

 private:
  std::shared_ptr<Reward> reward_;
};

}  // namespace

void check_scores(std::span<const Score> scores, std::size_t responses, const std::string& label) {
  if (scores.size() != responses) {
    throw RoleError(role::reward, "gave " + std::to_string(scores.size()) + " scores for " + std::to_string(responses) +
                                      " responses");
  }
  const auto fits = [](double reward) { return std::abs(reward) <= std::numeric_limits<float>::max(); };
  for (const Score& score : scores) {
    if (score.verdict == Verdict::abstained && !score.abstains) {
      throw RoleError(role::reward, "gave the verdict abstained to a score that does not set `abstains`");
    }
    if (!fits(score.reward) || !std::ranges::all_of(score.token_rewards, fits)) {
      throw RoleError(role::reward, "gave a reward that is not finite, for the label '" + label + "'");
    }
  }
}

RewardActor spawn_reward(caf::actor_system& system, std::shared_ptr<Reward> reward) {
  return system.spawn<Scorer>(std::move(reward));
}

}  // namespace troupe
