#include "engines/algorithms/reinforce_pp.h"

namespace troupe {

void ReinforcePp::estimate(std::span<Trajectory> group) const {
  for (Trajectory& trajectory : group) {
    trajectory.advantages.assign(trajectory.mask.size(), 0.0F);
    double to_go = 0.0;
    for (std::size_t t = trajectory.mask.size(); t-- > 0;) {
      if (trajectory.mask[t] == 0) continue;
      to_go = trajectory.rewards.at(t) + (gamma_ * to_go);
      trajectory.advantages[t] = static_cast<float>(to_go);
    }
  }
}

}  // namespace troupe
