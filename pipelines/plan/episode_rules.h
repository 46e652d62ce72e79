#pragma once

#include <memory>
#include <string>

#include "pipelines/plan/run_plan.h"

namespace troupe {

/// Null if the run has no environment. The plan must have its policy.
std::shared_ptr<const EpisodeRules> plan_episodes(const RunPlan& plan, Purpose purpose, Diagnostics& diagnostics);

/// Opens an episode on `prompt` and plays its label as the one turn. Says what happened, or throws InputError.
std::string try_environment(const RunPlan& plan, const Prompt& prompt);

/// The columns that every row must have. It makes the environment, and so throws InputError for unusable settings.
std::vector<std::string> environment_columns(const EnvironmentSettings& environment);

}  // namespace troupe
