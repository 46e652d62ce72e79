#include "engines/algorithms/group_baseline.h"

#include <cmath>

#include "engines/algorithms/moments.h"

namespace troupe {
namespace {

constexpr double spread_epsilon = 1.0e-6;

double summed_reward(const Trajectory& trajectory) {
  double sum = 0.0;
  for (std::size_t t = 0; t < trajectory.mask.size(); ++t) {
    if (trajectory.mask[t] != 0) sum += trajectory.rewards.at(t);
  }
  return sum;
}

}  // namespace

void GroupBaseline::estimate(std::span<Trajectory> group) const {
  Moments rewards;
  for (const Trajectory& trajectory : group) rewards.add(summed_reward(trajectory));
  const double factor = scale(rewards.variance(), group.size());

  for (Trajectory& trajectory : group) {
    const auto advantage = static_cast<float>((summed_reward(trajectory) - rewards.mean()) * factor);
    trajectory.advantages.clear();
    for (const std::uint8_t bit : trajectory.mask) trajectory.advantages.push_back(bit != 0 ? advantage : 0.0F);
  }
}

double Grpo::scale(double variance, std::size_t /*group_size*/) const {
  return 1.0 / (std::sqrt(variance) + spread_epsilon);
}

double DrGrpo::scale(double /*variance*/, std::size_t /*group_size*/) const {
  return 1.0;
}

double Rloo::scale(double /*variance*/, std::size_t group_size) const {
  return group_size < 2 ? 1.0 : static_cast<double>(group_size) / static_cast<double>(group_size - 1);
}

}  // namespace troupe
