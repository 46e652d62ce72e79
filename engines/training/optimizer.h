#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engines/kernels/adamw.h"
#include "engines/model/model_weights.h"
#include "messages/training.h"

namespace troupe {

/// AdamW with gradient clipping. It makes `parameters` trainable.
class Optimizer {
 public:
  explicit Optimizer(const ModelWeights& parameters);

  Optimizer(const ModelWeights& parameters, ModelWeights first, ModelWeights second, std::int64_t steps);

  /// Gives the gradient the memory of the weights before the last step, where nobody reads those any more. Freeing
  /// and allocating it instead would scatter the weights among the activations, and leave holes.
  void recycle_old_weights();

  /// Clears the gradient, and applies it first if it and the loss are finite.
  StepResult step(const StepRequest& request, bool loss_is_finite);

  /// A copy, without the weights.
  [[nodiscard]] TrainerState state() const;

 private:
  ModelWeights first_;
  ModelWeights second_;
  std::vector<AdamState> states_;
  std::vector<at::Tensor> old_weights_;
  std::int64_t steps_;
};

}  // namespace troupe
