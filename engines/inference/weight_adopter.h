#pragma once

#include <memory>

#include "engines/inference/inference_engine.h"
#include "engines/model/model_weights.h"

namespace troupe {

/// Brings snapshots, of a whole model or of any adapter on it, into the form that the transformer computes with.
class WeightAdopter {
 public:
  WeightAdopter(InferenceEngineSettings settings, std::shared_ptr<const ModelLayout> layout);

  /// Shares what is in that form already, and otherwise checks and copies it. An adapter's base is never copied. Safe
  /// on any thread.
  [[nodiscard]] std::shared_ptr<const NamedWeights> adopt(const std::shared_ptr<const NamedTensors>& tensors) const;

  /// With products in 8 bits. An adapter stays exact, so its base is rounded once for all its versions.
  [[nodiscard]] std::shared_ptr<const NamedWeights> quantized(const NamedWeights& adopted);

 private:
  [[nodiscard]] std::shared_ptr<const ModelWeights> base() const;

  InferenceEngineSettings settings_;
  std::shared_ptr<const ModelLayout> layout_;
  std::shared_ptr<const ModelWeights> held_base_;  ///< If the settings promise adapters.
  std::shared_ptr<const ModelWeights> rounded_from_;
  std::shared_ptr<const ModelWeights> rounded_base_;
};

}  // namespace troupe
