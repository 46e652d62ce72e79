#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "pipelines/config/config.h"

/// What a launch leaves in its run folder so that `--resume` continues the same run.
namespace troupe {

/// Whether this is a Slurm job. Its config is resolved, so only its submission deals with overrides.
bool was_submitted(const Config& config);

/// Keeps the overrides, and the commits that hub names stood for.
void remember_launch(const std::filesystem::path& folder, const Config& config);

/// The resolved config of the last launch, whatever has been edited since. Empty if there was none.
std::string last_launch_config(const std::filesystem::path& folder);

/// As `read_config`, with the overrides and hub commits that earlier launches recorded in its `run.dir`. It refuses
/// another kind of run's folder, and a starting model among the run's own checkpoints.
Config read_resumed_config(const std::filesystem::path& file, const std::vector<std::string>& overrides,
                           Diagnostics& diagnostics);

/// The keys whose values are those of an earlier launch's command line.
std::vector<std::string> remembered_keys(const Config& config);

}  // namespace troupe
