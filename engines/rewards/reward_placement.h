#pragma once

#include <memory>

#include "engines/devices/placement.h"
#include "engines/rewards/reward.h"

namespace troupe {

/// As `rewards().make`, but each `model` reward in it computes at `placement`, and not on the CPU in fp32.
std::shared_ptr<Reward> make_reward_on(RewardSettings settings, Placement placement);

}  // namespace troupe
