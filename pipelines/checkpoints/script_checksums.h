#pragma once

#include <map>
#include <string>

#include "engines/environments/environment_settings.h"
#include "engines/rewards/reward.h"

namespace troupe {

/// Checksums by file name. A name is relative to the command's or the model's folder, so a project may be moved.
using FileChecksums = std::map<std::string, std::string>;

/// Covers the scripts that the plan has kept, the other files that a command names, and a reward model's files, which
/// are downloaded and read in full. In a list of rewards, each file's name starts with its reward's name. Throws
/// InputError or Interrupted.
FileChecksums reward_checksums(const RewardSettings& reward);
FileChecksums environment_checksums(const EnvironmentSettings& environment);

}  // namespace troupe
