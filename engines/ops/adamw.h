#pragma once

#include "engines/ops/common/operands.h"
#include "messages/training.h"

namespace troupe {

/// It waits for a GPU once.
double sum_of_squared_gradients(std::span<const AdamState> states);

/// PyTorch's AdamW on gradient * `gradient_scale`, at `step` from 1. Each gradient's memory becomes
/// its parameter's, so whoever shares the old weights keeps them, and no copy of the model is ever made. Moments that
/// lie on another device visit the parameter's, one tensor at a time.
void adamw_update(std::span<const AdamState> states, const OptimizerSettings& settings, std::int64_t step,
                  double gradient_scale);

}  // namespace troupe
