#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "pipelines/config/config.h"

namespace troupe {

/// Why a server cannot use this folder. It can use that of an earlier server.
std::optional<std::string> server_folder_problem(const std::filesystem::path& path);

/// What the config names on this machine: the folder, the key and any allocation.
void check_server(const Config& config, Diagnostics& diagnostics);

}  // namespace troupe
