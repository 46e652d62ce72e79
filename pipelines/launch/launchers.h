#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engines/network/run_keys.h"
#include "pipelines/config/cluster_config.h"
#include "pipelines/config/node_plan.h"

namespace troupe {

struct LaunchSettings {
  ClusterConfig cluster;
  std::string controller;  ///< ADDRESS:PORT.
  std::optional<RunKeys> keys;
  std::filesystem::path keys_file;  ///< Holds the keys too, for the commands that a user runs.
  std::filesystem::path logs;       ///< Each node's output is appended to NAME.log here.
};

std::unique_ptr<Launcher> make_launcher(const LaunchSettings& settings);

}  // namespace troupe
