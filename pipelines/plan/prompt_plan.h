#pragma once

#include "pipelines/plan/run_plan.h"

namespace troupe {

/// Loads and checks the prompts of every source into `plan.data`, and turns `run.epochs` into steps. The plan has its
/// policy, and its reward if it needs one.
void plan_prompts(RunPlan& plan, Purpose purpose, Diagnostics& diagnostics);

/// The first prompt of each source that the run trains on, or else of the first that it evaluates on.
std::vector<Prompt> first_prompts(const RunPlan& plan);

/// Has the reward of the prompt's source score a made-up response, and says what it gave. Throws InputError.
std::string try_reward_on(const RunPlan& plan, const Prompt& prompt);

}  // namespace troupe
