#pragma once

#include <memory>
#include <vector>

#include "engines/weights/adapter_layout.h"
#include "engines/weights/model_weights.h"

namespace troupe {

/// A frozen base with an adapter, sharing the tensors of both. Its named tensors, which are what is sent and saved, are
/// the adapter's alone.
class AdaptedWeights final : public NamedWeights {
 public:
  AdaptedWeights(std::shared_ptr<const ModelWeights> base, std::shared_ptr<const AdapterLayout> layout,
                 ModelWeights adapter);

  [[nodiscard]] const std::shared_ptr<const ModelWeights>& base() const { return base_; }
  [[nodiscard]] const AdapterLayout& layout() const { return *layout_; }

  [[nodiscard]] at::Device adapter_device() const { return adapter_.module(0).weight.device(); }

  /// The same adapter on another form of its base.
  [[nodiscard]] AdaptedWeights on(std::shared_ptr<const ModelWeights> base) const;

  [[nodiscard]] const LinearWeights& module(ModuleId id) const override { return modules_[id]; }
  [[nodiscard]] std::vector<std::string> names() const override { return adapter_.names(); }
  [[nodiscard]] TensorData read(const std::string& name) const override { return adapter_.read(name); }
  [[nodiscard]] at::Tensor tensor(const std::string& name) const override { return adapter_.tensor(name); }

 private:
  std::shared_ptr<const ModelWeights> base_;
  std::shared_ptr<const AdapterLayout> layout_;
  ModelWeights adapter_;
  std::vector<LinearWeights> modules_;
};

/// True for an adapter's tensors, and false for a whole model's.
bool is_adapter(const NamedTensors& tensors);

/// An adapter's tensors in this process's memory.
struct AdapterCopy {
  /// Takes the rank and the targets from the tensors, and the alpha too if they are AdaptedWeights. Throws
  /// std::invalid_argument if they are not for `model`.
  AdapterCopy(const ModelLayout& model, const NamedTensors& original, double alpha);

  std::shared_ptr<const NamedTensors> tensors;
  std::shared_ptr<const AdapterLayout> layout;
};

}  // namespace troupe
