#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engines/distributed/rank_group.h"
#include "engines/ops/adamw.h"
#include "engines/weights/model_weights.h"
#include "messages/training.h"

namespace troupe {

/// AdamW with gradient clipping, on a rank's share of the parameters. It makes them trainable, and decides where they
/// and their moments are: all start in host memory.
class Optimizer {
 public:
  struct Settings {
    at::Device device;
    Offload offload = Offload::none;
    RankGroup* holders = nullptr;  ///< The ranks whose shares make up the model, if there are several.
  };

  Optimizer(const ModelWeights& parameters, Settings settings);
  Optimizer(const ModelWeights& parameters, Settings settings, ModelWeights first, ModelWeights second,
            std::int64_t steps);

  /// Brings to the device what belongs there, unless it is there.
  void onload();

  /// With Offload::all, leaves nothing on the device, and returns true. There must be no gradient to keep.
  bool offload();

  /// Gives the gradient the memory of the weights before the last step, where nobody reads those any more. Freeing
  /// and allocating it instead would scatter the weights among the activations, and leave holes.
  void recycle_old_weights();

  /// Clears the gradient, and applies it first if it and the loss are finite.
  StepResult step(const StepRequest& request, bool loss_is_finite);

  /// In host memory, without the weights. Moments that are there already are copied only if a step finds it still held.
  [[nodiscard]] TrainerState state() const;

 private:
  Settings settings_;
  ModelWeights first_;
  ModelWeights second_;
  std::vector<AdamState> states_;
  std::vector<AdamState> counted_;  ///< Those that this rank answers for.
  std::vector<at::Tensor> old_weights_;
  std::int64_t steps_;
  bool on_device_ = false;
};

}  // namespace troupe
