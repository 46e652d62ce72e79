#pragma once

#include <memory>

#include "pipelines/driver/driver_shell.h"
#include "pipelines/plan/run_plan.h"

namespace troupe {

/// The loop of SFT, DPO or a reward model, as the plan's kind asks.
std::shared_ptr<Driver> supervised_pipeline(const RunPlan& plan, const SftSettings& settings, RunObserver& observer,
                                            const DriverStart& start = {});

}  // namespace troupe
