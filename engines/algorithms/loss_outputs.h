#pragma once

#include <functional>
#include <span>
#include <vector>

#include "messages/training.h"

/// For callers that want both a loss and the model outputs that it was computed from.
namespace troupe {

class Loss;

/// Gives `accumulate` a form of `loss` that skips no response of `batch`, and returns the model's outputs that it saw.
std::vector<float> record_outputs(const Loss& loss, const TrainingBatch& batch,
                                  const std::function<void(const Loss&)>& accumulate);

/// Computes the loss from the batch's outputs, laid end to end. The loss must not read entropies.
double loss_of_outputs(const LossSettings& settings, const TrainingBatch& batch, std::span<const float> outputs);

}  // namespace troupe
