#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>

#include "engines/devices/placement.h"
#include "engines/hub/model_source.h"
#include "engines/model/head.h"
#include "engines/support/registry.h"
#include "engines/weights/lora_settings.h"
#include "messages/requests.h"
#include "messages/training.h"
#include "messages/weights.h"

namespace troupe {

class Loss;
class RankGroup;

struct TrainingEngineSettings {
  ModelSource model;
  Head head = Head::policy;
  Placement placement;
  std::uint64_t seed = 0;  ///< For weights that the model's files lack.
  std::int64_t micro_batch_tokens = 2048;
  bool recompute_activations = false;
  bool frozen = false;  ///< For a model that is never trained, and so needs no optimiser.
  /// The ranks that train this model together; null for a single rank. Their engines are all made together, and each
  /// gets every call except those that read weights, gradients or state.
  std::shared_ptr<RankGroup> ranks;
  LoraSettings lora;
  Options options;
  /// The tensor-parallel size. That many consecutive ranks get the same batches, and return the same results.
  std::int64_t tensor_parallel = 1;
  Offload offload = Offload::none;
  double balance_coef = 0;  ///< For a mixture of experts: adds the balancing loss to any loss.
};

/// A model with its gradient and optimiser. Calls block, and come from one thread at a time. Where ranks shard the
/// model, each returns its own shard of the weights, gradients and state, and is restored from whole tensors.
class TrainingEngine {
 public:
  virtual ~TrainingEngine() = default;

  [[nodiscard]] virtual ForwardResult forward(const TrainingBatch& batch) = 0;

  /// Adds the gradient of `loss` to the one summed since the last step. Responses that the loss ignores are skipped,
  /// except the first after a step, so that every step has totals to report.
  virtual Totals accumulate(const TrainingBatch& batch, const Loss& loss) = 0;

  /// Says that a step follows the next `accumulate`, which may then exchange gradients while it computes. Either every
  /// rank is told or none is.
  virtual void expect_last_batch() {}

  /// Applies the summed gradient, if it is finite, and clears it.
  virtual StepResult step(const StepRequest& request) = 0;

  /// The weights as they are now, which later steps leave alone.
  [[nodiscard]] virtual std::shared_ptr<const NamedTensors> snapshot() = 0;

  /// A copy of the summed gradient, named as the weights are. It includes the other ranks' gradients only after a batch
  /// that `expect_last_batch` announced.
  [[nodiscard]] virtual std::shared_ptr<const NamedTensors> gradients() = 0;

  /// Weights and optimiser state as they are now, which later steps leave alone.
  [[nodiscard]] virtual TrainerState state() = 0;

  /// Also clears the summed gradient.
  virtual void restore(const TrainerState& state) = 0;

  /// A new model on this one's starting weights. Only a server's base model makes any.
  [[nodiscard]] virtual std::shared_ptr<TrainingEngine> make_model(const ModelRecipe& /*recipe*/) {
    throw std::logic_error("this trainer has only one model");
  }
};

/// Built in: `replicated` and `sharded`.
Registry<TrainingEngine, TrainingEngineSettings>& training_engines();

}  // namespace troupe
