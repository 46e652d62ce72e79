#pragma once

#include <memory>
#include <optional>

#include "engines/model/adapter_layout.h"
#include "engines/model/model_weights.h"
#include "engines/training/training_engine.h"

namespace troupe {

/// The weights that an engine computes with, and the part of them that trains: all, an adapter, or nothing. What does
/// not train is shared with the other engines of the process.
class TrainedModel {
 public:
  TrainedModel(const std::shared_ptr<const ModelLayout>& layout, const TrainingEngineSettings& settings);

  [[nodiscard]] const WeightProvider& weights() const { return *weights_; }
  [[nodiscard]] bool trains_adapter() const { return adapter_ != nullptr; }

  /// What trains. A frozen model has none.
  [[nodiscard]] const ModelWeights& parameters() const { return parameters_.value(); }

  /// The weights as they are now. A step moves the parameters to other memory, and leaves these alone.
  [[nodiscard]] std::shared_ptr<const NamedTensors> snapshot() const;

  /// A copy of tensors that are named and shaped as the parameters are. Throws if they are not.
  [[nodiscard]] ModelWeights copy_of(const NamedTensors& tensors) const;

  void set_parameters(ModelWeights parameters);

 private:
  [[nodiscard]] std::shared_ptr<const NamedWeights> complete(ModelWeights parameters) const;

  Placement placement_;
  std::shared_ptr<const AdapterLayout> adapter_;
  std::shared_ptr<const ModelWeights> base_;  ///< Of the adapter.
  std::shared_ptr<const TensorLayout> trained_;
  std::optional<ModelWeights> parameters_;
  std::shared_ptr<const NamedWeights> weights_;
};

}  // namespace troupe
