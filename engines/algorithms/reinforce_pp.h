#pragma once

#include "engines/algorithms/advantage.h"

namespace troupe {

/// REINFORCE++: the advantage is each token's discounted return, and whitening over the step's batch supplies the
/// baseline. Masked tokens are not time steps.
class ReinforcePp final : public AdvantageEstimator {
 public:
  explicit ReinforcePp(const AdvantageSettings& settings) : gamma_(settings.gamma) {}

  void estimate(std::span<Trajectory> group) const override;
  [[nodiscard]] bool whitens_by_default() const override { return true; }

 private:
  double gamma_;
};

}  // namespace troupe
