#pragma once

#include <span>

#include "actors/roles.h"
#include "pipelines/rl/health.h"

namespace troupe {

class Episodes;
class RolloutScheduler;

/// Measures a step's rollouts: what its samples show, how the generator spent its time, and what failed on the way.
class RolloutMetrics {
 public:
  /// `episodes` is null without an environment. All three must outlive this.
  RolloutMetrics(std::int64_t group_size, RolloutScheduler& scheduler, Episodes* episodes, Health& health)
      : group_size_(group_size), scheduler_(&scheduler), episodes_(episodes), health_(&health) {}

  /// Counts the generator's usage from now on. Call it before anything is sampled.
  void start(Roles& roles);

  /// `usage` is the generator's, at the end of the step.
  void add(std::int64_t step, std::span<const TrainedSample> samples, const GeneratorUsage& usage, Metrics& metrics);

 private:
  std::int64_t group_size_;
  RolloutScheduler* scheduler_;
  Episodes* episodes_;
  Health* health_;
  GeneratorUsage usage_;  ///< As of the end of the last step.
};

}  // namespace troupe
