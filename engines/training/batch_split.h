#pragma once

#include <cstddef>
#include <vector>

#include "messages/training.h"

namespace troupe {

/// Cuts a batch, in order, into `parts` so that the largest has as few tokens to compute as possible. A prompt counts
/// in each part that has a response to it, and a response that `loss` ignores is free. Some parts may be empty.
std::vector<TrainingBatch> split_batch(TrainingBatch batch, std::size_t parts, const LossSettings* loss = nullptr);

}  // namespace troupe
