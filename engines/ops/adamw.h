#pragma once

#include "engines/ops/common/operands.h"
#include "messages/training.h"

namespace troupe {

/// Synchronises with a GPU only once.
double sum_of_squared_gradients(std::span<const AdamState> states);

/// PyTorch's AdamW on gradient * `gradient_scale`; `step` counts from 1. The new weights are written over the gradient,
/// whose memory then becomes the parameter's. So whoever shares the old weights keeps them, and the model is never
/// copied. Offloaded moments are moved to the parameter's device and back, one tensor at a time.
void adamw_update(std::span<const AdamState> states, const OptimizerSettings& settings, std::int64_t step,
                  double gradient_scale);

}  // namespace troupe
