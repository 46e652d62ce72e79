#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "messages/training.h"

namespace troupe {

/// A parameter, whose gradient is defined, and its moments.
struct AdamState {
  at::Tensor parameter;
  at::Tensor first;
  at::Tensor second;
};

/// The L2 norm of all the gradients together.
double gradient_norm(std::span<const AdamState> states);

/// PyTorch's AdamW on gradient * `gradient_scale`, at `step` from 1. Clears the gradients.
void adamw_update(std::span<const AdamState> states, const OptimizerSettings& settings, std::int64_t step,
                  double gradient_scale);

}  // namespace troupe
