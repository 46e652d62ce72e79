#pragma once

#include <functional>
#include <vector>

#include "messages/training.h"

/// For callers that want both a loss and the model outputs that it was computed from.
namespace troupe {

class Loss;

/// Those of all a batch's responses, end to end.
struct BatchOutputs {
  std::vector<float> outputs;
  std::vector<float> candidates;
};

/// Gives `accumulate` a form of `loss` that skips no response of `batch`, and returns the model's outputs that it saw.
BatchOutputs record_outputs(const Loss& loss, const TrainingBatch& batch,
                            const std::function<void(const Loss&)>& accumulate);

/// Each token's weighted term of the loss, which must not read entropies.
std::vector<float> token_losses(const LossSettings& settings, const TrainingBatch& batch, const BatchOutputs& scored);

}  // namespace troupe
