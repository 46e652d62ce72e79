#pragma once

#include "engines/algorithms/advantage.h"

namespace troupe {

/// Gives each token its response's summed reward, standardised within the group.
class Grpo final : public AdvantageEstimator {
 public:
  void estimate(std::span<Trajectory> group) const override;
  [[nodiscard]] int min_group_size() const override { return 2; }
};

}  // namespace troupe
