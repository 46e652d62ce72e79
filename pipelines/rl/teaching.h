#pragma once

#include "pipelines/config/rl_settings.h"
#include "pipelines/rl/rollout.h"

namespace troupe {

/// Fills in `rollout.teacher`, unless a checkpoint has. The teacher is scored as the policy is, at `temperature` and
/// over the same kept ids, so that equal weights have no KL. The references must outlive the task.
Task<> consult_teacher(Roles& roles, DistillSettings settings, double temperature, const Prompt& prompt,
                       Rollout& rollout);

}  // namespace troupe
