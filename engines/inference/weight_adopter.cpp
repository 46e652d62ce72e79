#include "engines/inference/weight_adopter.h"

#include <stdexcept>

#include "engines/kernels/compute_scope.h"
#include "engines/model/adapted_weights.h"
#include "engines/model/adapter_config.h"
#include "engines/model/shared_base.h"

namespace troupe {

WeightAdopter::WeightAdopter(InferenceEngineSettings settings, std::shared_ptr<const ModelLayout> layout)
    : settings_(std::move(settings)), layout_(std::move(layout)) {
  if (settings_.lora.rank == 0) return;
  const ComputeScope scope;
  held_base_ = base();
}

std::shared_ptr<const ModelWeights> WeightAdopter::base() const {
  return held_base_ ? held_base_ : shared_base(settings_.model, layout_, settings_.placement, settings_.seed);
}

std::shared_ptr<const NamedWeights> WeightAdopter::adopt(const std::shared_ptr<const NamedTensors>& tensors) const {
  if (auto own = std::dynamic_pointer_cast<const AdaptedWeights>(tensors)) {
    if (own->base()->layout().modules == layout_->modules) return own;
    throw std::invalid_argument("the adapter belongs to another model");
  }
  if (!is_adapter(*tensors)) return ModelWeights::adopt(layout_, tensors, settings_.placement);
  const AdapterCopy copy(*layout_, *tensors, lora_alpha(settings_.model, settings_.lora));
  return std::make_shared<AdaptedWeights>(base(), copy.layout,
                                          ModelWeights(copy.layout, reader_of(*copy.tensors), settings_.placement));
}

std::shared_ptr<const NamedWeights> WeightAdopter::quantized(const NamedWeights& adopted) {
  const ComputeScope scope;
  const auto* const adapted = dynamic_cast<const AdaptedWeights*>(&adopted);
  if (adapted == nullptr) {
    return std::make_shared<ModelWeights>(dynamic_cast<const ModelWeights&>(adopted).with_quantized());
  }
  if (adapted->base() != rounded_from_) {
    rounded_base_ = std::make_shared<ModelWeights>(adapted->base()->with_quantized());
    rounded_from_ = adapted->base();
  }
  return std::make_shared<AdaptedWeights>(adapted->on(rounded_base_));
}

}  // namespace troupe
