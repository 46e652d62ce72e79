#pragma once

#include <memory>

#include "pipelines/deploy/deployment.h"

namespace troupe {

/// Listens, and launches the plan's nodes. Destroying the deployment ends them all.
std::unique_ptr<Deployment> cluster_deployment(const RunPlan& plan, const DeploymentSettings& settings, LiveRun& live);

}  // namespace troupe
