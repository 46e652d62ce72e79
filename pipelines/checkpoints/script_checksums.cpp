#include "pipelines/checkpoints/script_checksums.h"

#include <filesystem>

#include "engines/rewards/built_in_rewards.h"
#include "engines/rewards/reward_files.h"
#include "pipelines/checkpoints/checksum.h"

namespace troupe {

FileChecksums reward_checksums(const RewardSettings& reward) {
  FileChecksums checksums;
  for (const RewardSettings& part : reward.parts) {
    for (const auto& [name, checksum] : reward_checksums(part)) checksums[part_name(part) + ": " + name] = checksum;
  }
  if (!reward.parts.empty()) return checksums;
  for (const std::filesystem::path& file : reward_files(reward)) {
    const std::string name = reward.kind == "model" ? file.filename() : file.lexically_proximate(reward.folder);
    if (const auto kept = reward.scripts.find(file); kept != reward.scripts.end()) {
      checksums[name] = checksum_of(kept->second);
    } else if (std::filesystem::is_regular_file(file)) {
      checksums[name] = checksum_of_file(file);
    }
  }
  return checksums;
}

FileChecksums environment_checksums(const EnvironmentSettings& environment) {
  return reward_checksums({.kind = environment.runs_command() ? "command" : "",
                           .command = environment.command,
                           .folder = environment.folder,
                           .scripts = environment.scripts});
}

}  // namespace troupe
