#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engines/comm/run_keys.h"

namespace troupe {

struct NodeSettings {
  std::string controller;  ///< ADDRESS:PORT.
  std::string name;        ///< Empty adds a generator to the run.
  std::int64_t launch = 0;
  std::optional<RunKeys> keys;
};

/// Joins a run, and plays the parts that it is given until the run ends this process.
[[noreturn]] void run_node(const NodeSettings& settings);

}  // namespace troupe
