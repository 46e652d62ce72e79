#include "engines/model/model_weights.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <stdexcept>

#include "engines/kernels/twins.h"
#include "engines/support/interrupt.h"

namespace troupe {
namespace {

Affine assemble(const std::vector<TensorSlot>& slots, const ModelWeights::SlotReader& reader,
                const at::TensorOptions& options) {
  const Index rows = slots.back().first_row + slots.back().shape[0];
  Affine module;
  for (const TensorSlot& slot : slots) {
    at::Tensor& whole = slot.is_bias ? module.bias : module.weight;
    if (!whole.defined()) {
      std::vector<Index> shape = slot.shape;
      shape[0] = rows;
      whole = at::empty(shape, options);
    }
    whole.narrow(0, slot.first_row, slot.shape[0]).copy_(reader(slot));
  }
  return module;
}

}  // namespace

at::TensorOptions tensor_options(Placement placement) {
  at::TensorOptions options;
  switch (placement.device) {
    case DeviceKind::cpu:
      options = options.device(at::kCPU);
  }
  switch (placement.dtype) {
    case ComputeType::fp32:
      options = options.dtype(at::kFloat);
  }
  return options;
}

ModelWeights::ModelWeights(std::shared_ptr<const ModelLayout> layout, const SlotReader& reader, Placement placement)
    : layout_(std::move(layout)) {
  for (const std::vector<TensorSlot>& slots : layout_->modules) {
    throw_if_interrupted();
    modules_.push_back(assemble(slots, reader, tensor_options(placement)).packed());
  }
}

std::shared_ptr<const ModelWeights> ModelWeights::adopt(const std::shared_ptr<const ModelLayout>& layout,
                                                        const std::shared_ptr<const NamedTensors>& tensors,
                                                        Placement placement) {
  auto own = std::dynamic_pointer_cast<const ModelWeights>(tensors);
  if (own && own->layout().modules == layout->modules) return own;
  const auto reader = [&](const TensorSlot& slot) { return read_slot(*tensors, slot); };
  return std::make_shared<ModelWeights>(layout, reader, placement);
}

std::vector<at::Tensor> ModelWeights::tensors() const {
  std::vector<at::Tensor> all;
  for (const Affine& module : modules_) {
    all.push_back(module.weight);
    if (module.bias.defined()) all.push_back(module.bias);
  }
  return all;
}

ModelWeights ModelWeights::map(const std::function<at::Tensor(const at::Tensor&)>& change) const {
  ModelWeights result = *this;
  for (Affine& module : result.modules_) {
    module.weight = change(module.weight);
    if (module.bias.defined()) module.bias = change(module.bias);
  }
  return result;
}

ModelWeights ModelWeights::with_quantized() const {
  ModelWeights result = *this;
  for (Affine& module : result.modules_) module = module.with_quantized();
  return result;
}

std::vector<std::string> ModelWeights::names() const {
  std::vector<std::string> all;
  for (const TensorSlot& slot : layout_->slots()) all.push_back(slot.name);
  return all;
}

TensorData ModelWeights::read(const std::string& name) const {
  for (const std::vector<TensorSlot>& slots : layout_->modules) {
    const auto slot = std::ranges::find(slots, name, &TensorSlot::name);
    if (slot == slots.end()) continue;
    const Affine& module = modules_[slot->module];
    const at::Tensor rows = slot->is_bias ? module.bias.detach().narrow(0, slot->first_row, slot->shape[0])
                                          : module.weight_rows(slot->first_row, slot->shape[0]);
    const at::Tensor host = rows.to(at::kCPU, at::kFloat);
    return {.shape = slot->shape, .values = {floats(host), floats(host) + host.numel()}};
  }
  throw std::out_of_range("the model has no tensor " + name);
}

at::Tensor read_slot(const NamedTensors& tensors, const TensorSlot& slot) {
  const TensorData data = tensors.read(slot.name);
  if (data.shape != slot.shape) throw std::invalid_argument("tensor " + slot.name + " belongs to another model");
  return to_tensor(data.values, at::kCPU).view(slot.shape);
}

}  // namespace troupe
