#pragma once

#include "engines/algorithms/advantage.h"

namespace troupe {

/// REINFORCE++: each token's discounted return, whose baseline is the step's whitening. Masked tokens are not steps.
class ReinforcePp final : public AdvantageEstimator {
 public:
  explicit ReinforcePp(const AdvantageSettings& settings) : gamma_(settings.gamma) {}

  void estimate(std::span<Trajectory> group) const override;
  [[nodiscard]] bool whitens_by_default() const override { return true; }

 private:
  double gamma_;
};

}  // namespace troupe
