#pragma once

#include <string>

#include "pipelines/run_plan.h"

namespace troupe {

/// What a checkpoint's tensors and unfinished work depend on, as a JSON object with no path in it. Each name is a
/// config key, or "KEY: what of it". Releases compare the names that both know, so a name never changes its meaning.
std::string fixed_settings(const RunPlan& plan);

/// Refuses each setting that `saved` does not allow to be as it is in `current`. Returns what later checkpoints keep.
std::string check_fixed_settings(const std::string& saved, const std::string& current, const Config& config,
                                 Findings& findings);

/// Whether the section "reward" or "environment" may now score or answer otherwise than it did for `saved`.
bool may_have_changed(const std::string& section, const std::string& saved, const std::string& current);

}  // namespace troupe
