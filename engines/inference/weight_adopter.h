#pragma once

#include <memory>
#include <vector>

#include "engines/inference/inference_engine.h"
#include "engines/weights/model_weights.h"
#include "engines/weights/sharding.h"

namespace troupe {

/// One for each device of a generator.
std::vector<Placement> placements_of(const InferenceEngineSettings& settings);

/// Converts snapshots, of a whole model or of any adapter on it, into the form that the transformer computes with. With
/// several devices, that form is a JoinedTensors of their tensor-parallel shards.
class WeightAdopter {
 public:
  using Adopted = std::shared_ptr<const NamedTensors>;

  WeightAdopter(InferenceEngineSettings settings, std::shared_ptr<const ModelLayout> layout);

  /// Returns tensors that are already in that form as they are. Others are checked and copied, and each is read once.
  /// An adapter's base is never copied. Safe on any thread.
  [[nodiscard]] Adopted adopt(const std::shared_ptr<const NamedTensors>& tensors) const;

  /// The same weights with int8 matrices. An adapter is not quantised, so its base is quantised once for all its
  /// versions.
  [[nodiscard]] Adopted quantized(const NamedTensors& adopted);

  [[nodiscard]] const NamedWeights& shard(const NamedTensors& adopted, std::size_t rank) const;

 private:
  struct Device {
    Placement placement;
    Sharding sharding;
    std::shared_ptr<const TensorLayout> layout;
    std::shared_ptr<const ModelWeights> held_base;  ///< Loaded in advance, if the settings give a LoRA rank.
    std::shared_ptr<const ModelWeights> quantized_from;
    std::shared_ptr<const ModelWeights> quantized_base;

    [[nodiscard]] bool can_use(const NamedTensors& tensors) const;
    [[nodiscard]] Adopted quantized(const NamedWeights& weights);
  };

  [[nodiscard]] bool is_adopted(const NamedTensors& tensors) const;
  [[nodiscard]] std::shared_ptr<const ModelWeights> base(const Device& device) const;
  [[nodiscard]] Adopted copy_model(const NamedTensors& tensors) const;
  [[nodiscard]] Adopted copy_adapter(const NamedTensors& tensors) const;

  InferenceEngineSettings settings_;
  std::shared_ptr<const ModelLayout> layout_;
  std::vector<Device> devices_;
};

}  // namespace troupe
