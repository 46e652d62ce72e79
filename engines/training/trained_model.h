#pragma once

#include <memory>
#include <optional>

#include "engines/training/fsdp_weights.h"
#include "engines/training/mesh.h"
#include "engines/training/training_engine.h"
#include "engines/weights/adapter_layout.h"
#include "engines/weights/model_weights.h"

namespace troupe {

/// A rank's shard of the weights that an engine computes with, and the part of them that trains: all, an adapter, or
/// nothing. Frozen weights are shared with the other engines of the process.
class TrainedModel {
 public:
  TrainedModel(std::shared_ptr<const ModelLayout> layout, const TrainingEngineSettings& settings, Mesh mesh);

  [[nodiscard]] const WeightProvider& weights() const { return *weights_; }
  [[nodiscard]] bool trains_adapter() const { return adapter_ != nullptr; }

  /// Under FSDP, the object that all-gathers `weights` during a pass. Otherwise null.
  [[nodiscard]] FsdpWeights* gathered() const { return gathered_.get(); }

  /// The trainable parameters, which start in host memory. A frozen model has none.
  [[nodiscard]] const ModelWeights& parameters() const { return parameters_.value(); }

  /// The weights as they are now. A step moves the parameters to other memory, and leaves these alone.
  [[nodiscard]] std::shared_ptr<const NamedTensors> snapshot() const;

  /// Copies this rank's shard of whole `tensors` to host memory. Throws unless they have the names and shapes of the
  /// trainable parameters.
  [[nodiscard]] ModelWeights copy_of(const NamedTensors& tensors) const;

  void set_parameters(ModelWeights parameters);

 private:
  [[nodiscard]] std::shared_ptr<const NamedWeights> complete(ModelWeights parameters) const;
  void hold(std::shared_ptr<const NamedWeights> shard);

  std::shared_ptr<const ModelLayout> layout_;
  Mesh mesh_;
  Placement placement_;
  std::shared_ptr<const AdapterLayout> adapter_;
  std::shared_ptr<const ModelWeights> base_;   ///< The adapter's frozen base.
  std::shared_ptr<const TensorLayout> whole_;  ///< The trainable parameters' layout before sharding.
  std::shared_ptr<const TensorLayout> trained_;
  std::optional<ModelWeights> parameters_;
  std::shared_ptr<const NamedWeights> held_;
  std::unique_ptr<FsdpWeights> gathered_;
  std::shared_ptr<const NamedWeights> weights_;
};

}  // namespace troupe
