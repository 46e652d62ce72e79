#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "engines/hub/hub_settings.h"

namespace troupe {

inline constexpr std::string_view hub_dataset_prefix = "hf://datasets/";

/// Brings the files of `hf://datasets/OWNER/NAME[@REVISION]/PATTERN` into the cache, all from one commit, and gives
/// their paths by address. If the hub fails, a whole copy that is already there serves. Throws InputError.
std::map<std::string, std::filesystem::path> fetch_hub_dataset(const std::string& address, const HubSettings& settings);

/// Fetches the files, and spells their address with @COMMIT, which names the same files for ever. Any other source of
/// data comes back as it is. Throws InputError.
std::string pinned_dataset(const std::string& source, const HubSettings& settings);

}  // namespace troupe
