#pragma once

#include "engines/ops/common/expert_operands.h"

namespace troupe {

/// Each row's weighted sum of its experts' outputs. An expert computes exactly the rows that chose it: none is padded
/// or dropped. It is differentiable.
at::Tensor mix_experts(const ExpertInput& input);

}  // namespace troupe
