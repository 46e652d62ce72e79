#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engines/distributed/rank_group.h"
#include "engines/ops/adamw.h"
#include "engines/weights/model_weights.h"
#include "messages/training.h"

namespace troupe {

/// AdamW with gradient clipping, on a rank's shard of the parameters. It makes them trainable, and moves them and their
/// moments between the host and the device. All start in host memory.
class Optimizer {
 public:
  struct Settings {
    at::Device device;
    Offload offload = Offload::none;
    RankGroup* holders = nullptr;  ///< The ranks whose shards make up the model, if there are several.
  };

  Optimizer(const ModelWeights& parameters, Settings settings);
  Optimizer(const ModelWeights& parameters, Settings settings, ModelWeights first, ModelWeights second,
            std::int64_t steps);

  /// Moves the parameters to the device, and the moments too unless they are offloaded. Does nothing if they are there.
  void onload();

  /// With Offload::all, moves the parameters to host memory, and returns true. There must be no gradient to keep.
  bool offload();

  /// Reuses the memory of the weights from before the last step for the gradient, where nobody reads them any more.
  /// Freeing and allocating it instead would scatter the weights among the activations, and leave holes.
  void recycle_old_weights();

  /// Clears the gradient, and applies it first if it and the loss are finite.
  StepResult step(const StepRequest& request, bool loss_is_finite);

  /// The state in host memory, without the weights. Moments that are there already are shared, and copied only if the
  /// state is still held at the next step.
  [[nodiscard]] TrainerState state() const;

 private:
  Settings settings_;
  ModelWeights first_;
  ModelWeights second_;
  std::vector<AdamState> states_;
  std::vector<AdamState> counted_;  ///< The states that this rank counts in the gradient's norm.
  std::vector<at::Tensor> old_weights_;
  std::int64_t steps_;
  bool on_device_ = false;
};

}  // namespace troupe
