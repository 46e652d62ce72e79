#pragma once

#include <memory>
#include <span>
#include <vector>

#include "messages/training.h"

/// For callers that want both a loss and the model outputs that it was computed from.
namespace troupe {

class Loss;

/// Wraps `loss` so that it skips no response, and appends the model's outputs to `outputs`.
std::shared_ptr<Loss> recording_outputs(std::shared_ptr<const Loss> loss, std::vector<float>& outputs);

/// Computes the loss from the batch's outputs, laid end to end. The loss must not read entropies.
double loss_of_outputs(const LossSettings& settings, const TrainingBatch& batch, std::span<const float> outputs);

}  // namespace troupe
