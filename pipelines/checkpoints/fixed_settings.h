#pragma once

#include <string>

#include "pipelines/plan/run_plan.h"

namespace troupe {

/// What a checkpoint's tensors and unfinished work depend on, as a JSON object with no path in it. Each name is a
/// config key, or "KEY: aspect". Releases compare the names that both know, so a name never changes its meaning.
std::string fixed_settings(const RunPlan& plan);

/// Refuses each change from `saved` to `current` that a resume cannot take. Returns the settings for later checkpoints
/// to store.
std::string check_fixed_settings(const std::string& saved, const std::string& current, const Config& config,
                                 Diagnostics& diagnostics);

/// Whether the section "reward" or "environment" may now score or answer otherwise than it did for `saved`.
bool may_have_changed(const std::string& section, const std::string& saved, const std::string& current);

/// Whether evaluations under the two can be compared: by the same reward, on the same rows, sampled the same way.
bool evaluate_alike(const std::string& first, const std::string& second);

/// Whether `saved` counted rows that are now skipped as bad.
bool has_lost_rows(const std::string& saved, const std::string& current);

}  // namespace troupe
