#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "actors/driver/task.h"
#include "actors/rl/group_supply.h"
#include "actors/rl/settings.h"
#include "actors/run_observer.h"

namespace troupe {

struct TrainedStep {
  std::vector<TrainedSample> samples;
  Metrics metrics;
  double idle_seconds = 0.0;  ///< Spent waiting for groups.
  bool policy_changed = false;
};

/// Turns a step's scored groups into optimiser updates of the policy and of any critic.
class Algorithm {
 public:
  /// Throws InputError for settings that could never make a step.
  Algorithm(RlSettings settings, bool has_critic);

  /// True if advantages compare the responses to one prompt, so that a group with equal rewards teaches nothing.
  [[nodiscard]] bool compares_siblings() const { return estimator_->min_group_size() > 1; }

  Task<TrainedStep> train(Roles& roles, GroupSupply& supply, std::int64_t step) const;

 private:
  RlSettings settings_;
  std::shared_ptr<const AdvantageEstimator> estimator_;
};

}  // namespace troupe
