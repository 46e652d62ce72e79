#include "engines/algorithms/gae.h"

namespace troupe {

void Gae::estimate(std::span<Trajectory> group) const {
  for (Trajectory& trajectory : group) {
    const std::size_t length = trajectory.mask.size();
    trajectory.advantages.assign(length, 0.0F);
    trajectory.returns.assign(length, 0.0F);
    double next_value = 0.0;
    double advantage = 0.0;
    for (std::size_t t = length; t-- > 0;) {
      if (trajectory.mask[t] == 0) continue;
      const double value = trajectory.values.at(t);
      const double td_error = trajectory.rewards.at(t) + (gamma_ * next_value) - value;
      advantage = td_error + (gamma_ * lambda_ * advantage);
      next_value = value;
      trajectory.advantages[t] = static_cast<float>(advantage);
      trajectory.returns[t] = static_cast<float>(advantage + value);
    }
  }
}

}  // namespace troupe
