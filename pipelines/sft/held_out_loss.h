#pragma once

#include <vector>

#include "actors/roles.h"
#include "actors/runtime/task.h"
#include "messages/train_result.h"
#include "pipelines/sft/settings.h"

namespace troupe {

/// The `eval/` metrics of the weights that the policy's trainer holds. The arguments must outlive the task.
Task<Metrics> held_out_loss(Roles& roles, const std::vector<EvalExamples>& sources, const SftSettings& settings);

}  // namespace troupe
