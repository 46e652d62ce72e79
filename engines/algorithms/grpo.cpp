#include "engines/algorithms/grpo.h"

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

void Grpo::estimate(std::span<Trajectory> group) const {
  Moments rewards;
  for (const Trajectory& trajectory : group) rewards.add(summed_reward(trajectory));
  const double spread = std::sqrt(rewards.variance()) + spread_epsilon;

  for (Trajectory& trajectory : group) {
    const auto advantage = static_cast<float>((summed_reward(trajectory) - rewards.mean()) / spread);
    trajectory.advantages.clear();
    for (const std::uint8_t bit : trajectory.mask) trajectory.advantages.push_back(bit != 0 ? advantage : 0.0F);
  }
}

}  // namespace troupe
