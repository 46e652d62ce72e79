#pragma once

#include <filesystem>
#include <vector>

#include "engines/rewards/reward.h"

namespace troupe {

/// The absolute paths of the local files that a worker on another host needs for this reward and its parts. A model
/// with a hub name is not among them, nor are the Python helpers, which are inside the program.
std::vector<std::filesystem::path> reward_files(const RewardSettings& settings);

/// For the host where each such path P is now at `mirror`/P. Makes the working folder there.
void relocate_reward(RewardSettings& settings, const std::filesystem::path& mirror);

/// The same for any command: the arguments that name files, `files` with what their folders hold, and the program if
/// it lies in `folder` and is no link, as a virtual environment's Python is.
std::vector<std::filesystem::path> command_files(const std::vector<std::string>& command, const std::string& folder,
                                                 const std::vector<std::string>& files);
void relocate_command(std::vector<std::string>& command, std::string& folder, std::vector<std::string>& files,
                      const std::filesystem::path& mirror);

}  // namespace troupe
