#pragma once

#include <string>

#include "pipelines/plan/run_plan.h"

namespace troupe {

/// Checks every example against the plan's model, and counts the steps unless the config gives them.
void plan_examples(RunPlan& plan, Purpose purpose, Diagnostics& diagnostics);

SftSettings sft_settings(const Config& config);

/// For `troupe check`: the steps, and the first example as the model sees it, with the parts that carry a loss.
std::string describe_examples(const RunPlan& plan);

}  // namespace troupe
