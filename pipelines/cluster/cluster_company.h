#pragma once

#include <memory>

#include "pipelines/run_engines.h"

namespace troupe {

/// Listens, and launches the plan's nodes. Destroying the company ends them all.
std::unique_ptr<Company> cluster_company(const RunPlan& plan, const CompanySettings& settings, LiveRun& live);

}  // namespace troupe
