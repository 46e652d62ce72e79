#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "engines/hub/model_source.h"
#include "engines/model/head.h"
#include "engines/model/placement.h"
#include "engines/support/registry.h"
#include "messages/training.h"
#include "messages/weights.h"

namespace troupe {

class Loss;

struct TrainingEngineSettings {
  ModelSource model;
  Head head = Head::policy;
  Placement placement;
  std::uint64_t seed = 0;  ///< For weights that the model does not bring.
  std::int64_t micro_batch_tokens = 2048;
  bool recompute_activations = false;
};

/// A model with its gradient and optimiser. Calls block, and come from one thread at a time.
class TrainingEngine {
 public:
  virtual ~TrainingEngine() = default;

  [[nodiscard]] virtual ForwardResult forward(const TrainingBatch& batch) = 0;

  /// Adds the gradient of `loss` to the one summed since the last step. Responses that the loss ignores are skipped,
  /// except the first after a step, so that every step has totals to report.
  virtual Totals accumulate(const TrainingBatch& batch, const Loss& loss) = 0;

  /// Applies the summed gradient, if it is finite, and clears it.
  virtual StepResult step(const StepRequest& request) = 0;

  /// The weights as they are now, which later steps leave alone.
  [[nodiscard]] virtual std::shared_ptr<const NamedTensors> snapshot() = 0;

  /// A copy of the summed gradient, named as the weights are.
  [[nodiscard]] virtual std::shared_ptr<const NamedTensors> gradients() = 0;

  /// Weights and optimiser state. Loading also clears the summed gradient.
  virtual void save(const std::filesystem::path& folder) = 0;
  virtual void load(const std::filesystem::path& folder) = 0;
};

/// Built in: `replicated`.
Registry<TrainingEngine, TrainingEngineSettings>& training_engines();

}  // namespace troupe
