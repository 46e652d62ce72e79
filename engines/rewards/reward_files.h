#pragma once

#include <filesystem>
#include <vector>

#include "engines/rewards/reward.h"

namespace troupe {

/// The files and folders that the reward needs on a host that shares no file system with this one.
std::vector<std::filesystem::path> reward_files(const RewardSettings& settings);

/// Points the settings at copies of those files, which lie under `mirror` at their absolute paths.
void relocate_reward(RewardSettings& settings, const std::filesystem::path& mirror);

}  // namespace troupe
