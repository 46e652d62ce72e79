#pragma once

#include <optional>
#include <string>

#include "apps/cli/subcommands.h"
#include "pipelines/monitor/run_link.h"

/// How `console`, `status` and `control` name a run.
namespace troupe {

inline Parameter run_parameter() {
  return {.name = "RUN", .help = "A run's folder, or a live run's address as HOST:PORT", .required = true};
}

inline Parameter keys_parameter() {
  return {.name = "--keys", .help = "With an address: a copy of keys.json from the run's folder"};
}

inline std::optional<std::string> optional_argument(const Arguments& arguments, const std::string& name) {
  const auto found = arguments.find(name);
  return found == arguments.end() ? std::nullopt : std::optional(found->second);
}

inline RunLink open_run(const Arguments& arguments) {
  return {arguments.at("RUN"), optional_argument(arguments, "--keys")};
}

}  // namespace troupe
