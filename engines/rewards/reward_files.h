#pragma once

#include <filesystem>
#include <vector>

#include "engines/rewards/reward.h"
#include "engines/scripts/scripts.h"

namespace troupe {

/// Reads each command's scripts into the settings, so that later edits do not reach the run.
void keep_scripts(RewardSettings& settings);

/// Get and set the scripts of all of a reward's parts, to hand them to a reward in another process.
Scripts scripts_of(const RewardSettings& settings);
void give_scripts(RewardSettings& settings, const Scripts& scripts);

/// The files and folders that the reward needs on a host that shares no file system with this one.
std::vector<std::filesystem::path> reward_files(const RewardSettings& settings);

/// Points the settings at copies of those files, which lie under `mirror` at their absolute paths.
void relocate_reward(RewardSettings& settings, const std::filesystem::path& mirror);

}  // namespace troupe
