#include "actors/reward.h"

#include <caf/actor_system.hpp>

#include <cmath>
#include <stdexcept>
#include <string>
#include <utility>

#include "actors/runtime/engine_actor.h"
#include "engines/rewards/reward.h"

namespace troupe {
namespace {

GroupScores checked_scores(Reward& reward, const ScoreRequest& request) {
  std::vector<Score> scores = reward.score(request);
  if (scores.size() != request.responses.size()) {
    throw std::runtime_error("gave " + std::to_string(scores.size()) + " scores for " +
                             std::to_string(request.responses.size()) + " responses");
  }
  for (const Score& score : scores) {
    if (!std::isfinite(score.reward)) {
      throw std::runtime_error("gave a reward that is not finite, for the label '" + request.label + "'");
    }
  }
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
        on_status(),
        on_handed_back(),
    };
  }

 private:
  std::shared_ptr<Reward> reward_;
};

}  // namespace

RewardActor spawn_reward(caf::actor_system& system, std::shared_ptr<Reward> reward) {
  return system.spawn<Scorer>(std::move(reward));
}

}  // namespace troupe
