#pragma once

#include "engines/algorithms/advantage.h"

namespace troupe {

/// Generalised advantage estimation. Masked tokens are not time steps, and no value is bootstrapped after a response,
/// even a truncated one.
class Gae final : public AdvantageEstimator {
 public:
  explicit Gae(const AdvantageSettings& settings) : gamma_(settings.gamma), lambda_(settings.lambda) {}

  void estimate(std::span<Trajectory> group) const override;
  [[nodiscard]] bool needs_values() const override { return true; }
  [[nodiscard]] bool whitens_by_default() const override { return true; }

 private:
  double gamma_;
  double lambda_;
};

}  // namespace troupe
