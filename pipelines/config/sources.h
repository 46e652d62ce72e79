#pragma once

#include <set>
#include <string>
#include <vector>

#include "pipelines/config/config.h"

/// What a config says of each source of rows. A source of `data.eval` follows that of `data.train` with its name.
namespace troupe {

/// The `data` section, with whatever the source sets for itself.
DataSettings data_settings_of(const Config& config, const std::string& source);

/// Its own, or else the `reward` section's.
const RewardSettings& reward_of(const Config& config, const std::string& source);

/// The sources, of training or evaluation, that have no reward of their own.
std::set<std::string> sources_without_reward(const Config& config);

/// Whether the `reward` section scores any source.
bool uses_default_reward(const Config& config);

/// What the reward workers compute: the `reward` section's, or else one that chooses by source.
RewardSettings whole_reward(const Config& config);

/// Every reward that the run uses, with the parts of sums.
std::vector<RewardSettings*> each_reward(Config& config);

/// `data.train` or `data.eval`, and then the source's name if it has one.
std::string source_key(const std::string& section, const std::string& source);

}  // namespace troupe
