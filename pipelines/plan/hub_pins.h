#pragma once

#include <string>

#include "pipelines/plan/run_plan.h"

/// Pins a run's hub names to the commits that they resolved to at its first launch.
namespace troupe {

/// Spells each name that an earlier launch pinned with its commit, and downloads and pins the other data sets.
void apply_pins(Config& config, Diagnostics& diagnostics);

/// Pins the models, which must have been downloaded by the names that the user gave, or the cache would not know those.
void pin_models(RunPlan& plan);

/// The pinned commit of the base model of the adapter at `path`; empty if none is pinned.
std::string pinned_base_commit(const Config& config, const std::string& path);

}  // namespace troupe
