#pragma once

#include <memory>
#include <span>
#include <vector>

#include "messages/training.h"

/// For callers who want both a loss and the outputs that it was made of.
namespace troupe {

class Loss;

/// The same loss, but it skips no response, and appends the outputs that it is given to `outputs`.
std::shared_ptr<Loss> recording_outputs(std::shared_ptr<const Loss> loss, std::vector<float>& outputs);

/// Of the batch's outputs, end to end. The loss must not read entropies.
double loss_of_outputs(const LossSettings& settings, const TrainingBatch& batch, std::span<const float> outputs);

}  // namespace troupe
