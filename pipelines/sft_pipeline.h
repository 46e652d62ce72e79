#pragma once

#include "pipelines/plan/run_plan.h"
#include "pipelines/rl_pipeline.h"

namespace troupe {

/// Trains on the plan's examples until the last step, a failure or a stop, and then dismisses the company.
RunOutcome run_sft(const RunPlan& plan, Deployment& deployment, RunObserver& observer, const RunServices& services);

/// Measures the loss of the plan's model on its evaluation data, in this process, exactly as a run does.
EvalOutcome run_sft_evaluation(const RunPlan& plan);

}  // namespace troupe
