#include "engines/rewards/reward_files.h"

namespace troupe {

namespace fs = std::filesystem;

std::vector<fs::path> reward_files(const RewardSettings& settings) {
  std::vector<fs::path> files(settings.files.begin(), settings.files.end());
  for (const RewardSettings& part : settings.parts)
    for (fs::path& file : reward_files(part)) files.push_back(std::move(file));
  return files;
}

void relocate_reward(RewardSettings& settings, const fs::path& mirror) {
  if (!settings.folder.empty()) settings.folder = mirror / fs::path(settings.folder).relative_path();
  for (RewardSettings& part : settings.parts) relocate_reward(part, mirror);
}

}  // namespace troupe
