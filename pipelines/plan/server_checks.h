#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "pipelines/config/config.h"

namespace troupe {

/// Why a server cannot use this folder. An earlier server's folder is fine.
std::optional<std::string> server_folder_problem(const std::filesystem::path& path);

/// Checks what the config needs of this machine: the folder, the API key, the further base models and any Slurm
/// allocation.
void check_server(const Config& config, Diagnostics& diagnostics);

}  // namespace troupe
