#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>

#include "engines/network/run_keys.h"

namespace troupe {

struct NodeSettings {
  std::string controller;  ///< ADDRESS:PORT.
  std::string name;        ///< Empty adds a generator to the run.
  std::int64_t launch = 0;
  std::optional<RunKeys> keys;
  /// Called once the node has joined. After a stop on its token the node leaves, unless the run is saving.
  std::function<std::stop_token()> catch_signals = [] { return std::stop_token(); };
};

/// Joins a run, and runs the workers that it is assigned until the run ends this process.
[[noreturn]] void run_node(const NodeSettings& settings);

}  // namespace troupe
