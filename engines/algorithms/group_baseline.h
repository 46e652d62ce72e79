#pragma once

#include "engines/algorithms/advantage.h"

namespace troupe {

/// Gives each token its response's summed reward less the group's mean, times a scale.
class GroupBaseline : public AdvantageEstimator {
 public:
  void estimate(std::span<Trajectory> group) const final;
  [[nodiscard]] int min_group_size() const final { return 2; }

 private:
  [[nodiscard]] virtual double scale(double variance, std::size_t group_size) const = 0;
};

/// Standardises the rewards within the group.
class Grpo final : public GroupBaseline {
  [[nodiscard]] double scale(double variance, std::size_t group_size) const override;
};

/// GRPO without the division by the standard deviation, which would favour prompts that are very easy or very hard.
class DrGrpo final : public GroupBaseline {
  [[nodiscard]] double scale(double variance, std::size_t group_size) const override;
};

/// The baseline is the mean of the other responses.
class Rloo final : public GroupBaseline {
  [[nodiscard]] double scale(double variance, std::size_t group_size) const override;
};

}  // namespace troupe
