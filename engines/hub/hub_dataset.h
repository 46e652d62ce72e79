#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "engines/hub/hub_settings.h"

namespace troupe {

inline constexpr std::string_view hub_dataset_prefix = "hf://datasets/";

/// Downloads the files of `hf://datasets/OWNER/NAME[@REVISION]/PATTERN` into the cache, all from one commit, and
/// returns their paths by address. If the hub fails, a complete cached copy is used. Throws InputError.
std::map<std::string, std::filesystem::path> fetch_hub_dataset(const std::string& address, const HubSettings& settings);

/// Fetches the files, and returns their address pinned with @COMMIT. Any other data source is returned unchanged.
/// Throws InputError.
std::string pinned_dataset(const std::string& source, const HubSettings& settings);

}  // namespace troupe
