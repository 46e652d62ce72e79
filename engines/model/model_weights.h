#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engines/kernels/linear.h"
#include "engines/model/layout.h"
#include "engines/model/placement.h"
#include "messages/weights.h"

namespace troupe {

at::TensorOptions tensor_options(Placement placement);

/// Where the transformer gets a module's parameters, just before it uses them.
class WeightProvider {
 public:
  virtual ~WeightProvider() = default;
  [[nodiscard]] virtual const Affine& module(ModuleId id) const = 0;
};

/// Weights that an engine computes with, and that can be sent and saved.
class NamedWeights : public WeightProvider, public NamedTensors {};

/// Gives a slot's values in the slot's `shape`, in any type and on any device.
using SlotReader = std::function<at::Tensor(const TensorSlot&)>;

/// A tensor for each weight and bias of a layout: the parameters themselves, their gradients or a moment.
class ModelWeights final : public NamedWeights {
 public:
  /// Packs the matrices where the CPU kernels run. A module that `borrow` gives is shared instead of read.
  ModelWeights(std::shared_ptr<const TensorLayout> layout, const SlotReader& reader, Placement placement,
               const std::function<const Affine*(ModuleId)>& borrow = nullptr);

  /// Shares `tensors` if they already are a ModelWeights, and otherwise checks and copies them.
  static std::shared_ptr<const ModelWeights> adopt(const std::shared_ptr<const TensorLayout>& layout,
                                                   const std::shared_ptr<const NamedTensors>& tensors,
                                                   Placement placement);

  [[nodiscard]] const TensorLayout& layout() const { return *layout_; }
  [[nodiscard]] const Affine& module(ModuleId id) const override { return modules_[id]; }

  /// Every weight and bias, in a fixed order.
  [[nodiscard]] std::vector<at::Tensor> tensors() const;

  /// Applies `change` to every weight and bias.
  [[nodiscard]] ModelWeights map(const std::function<at::Tensor(const at::Tensor&)>& change) const;

  /// The same weights, with products in 8 bits.
  [[nodiscard]] ModelWeights with_quantized() const;

  [[nodiscard]] std::vector<std::string> names() const override;
  [[nodiscard]] TensorData read(const std::string& name) const override;

 private:
  std::shared_ptr<const TensorLayout> layout_;
  std::vector<Affine> modules_;
};

/// A copy of one of `tensors` on the CPU. Throws if its shape is not the slot's.
at::Tensor read_slot(const NamedTensors& tensors, const TensorSlot& slot);

/// `tensors` must outlive it.
SlotReader reader_of(const NamedTensors& tensors);

}  // namespace troupe
