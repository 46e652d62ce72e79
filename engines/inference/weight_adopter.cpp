#include "engines/inference/weight_adopter.h"

#include <stdexcept>

#include "engines/ops/compute_scope.h"
#include "engines/ops/tensor_options.h"
#include "engines/support/tensor_pieces.h"
#include "engines/weights/adapted_weights.h"
#include "engines/weights/adapter_config.h"
#include "engines/weights/model_io.h"
#include "engines/weights/shared_base.h"

namespace troupe {

std::vector<Placement> placements_of(const InferenceEngineSettings& settings) {
  std::vector<Placement> placements(std::max<std::size_t>(settings.devices.size(), 1), settings.placement);
  for (std::size_t rank = 1; rank < placements.size(); ++rank) placements[rank].index = settings.devices[rank];
  return placements;
}

bool WeightAdopter::Device::can_use(const NamedTensors& tensors) const {
  if (const auto* const adapted = dynamic_cast<const AdaptedWeights*>(&tensors)) {
    return adapted->base()->suits(*layout, placement) &&
           adapted->adapter_device() == tensor_options(placement).device();
  }
  const auto* const whole = dynamic_cast<const ModelWeights*>(&tensors);
  return whole != nullptr && whole->suits(*layout, placement);
}

WeightAdopter::Adopted WeightAdopter::Device::quantized(const NamedWeights& weights) {
  const auto* const adapted = dynamic_cast<const AdaptedWeights*>(&weights);
  if (adapted == nullptr) {
    return std::make_shared<ModelWeights>(dynamic_cast<const ModelWeights&>(weights).with_quantized());
  }
  if (adapted->base() != quantized_from) {
    quantized_base = std::make_shared<ModelWeights>(adapted->base()->with_quantized());
    quantized_from = adapted->base();
  }
  return std::make_shared<AdaptedWeights>(adapted->on(quantized_base));
}

WeightAdopter::WeightAdopter(InferenceEngineSettings settings, std::shared_ptr<const ModelLayout> layout)
    : settings_(std::move(settings)), layout_(std::move(layout)) {
  const std::vector<Placement> placements = placements_of(settings_);
  for (const Placement placement : placements) {
    const Sharding sharding{.tp = {.rank = std::ssize(devices_), .size = std::ssize(placements)}};
    Device& device = devices_.emplace_back(
        Device{.placement = placement, .sharding = sharding, .layout = shard_of(layout_, sharding)});
    if (settings_.lora.rank == 0) continue;
    const ComputeScope scope(placement, StreamRole::generator);
    device.held_base = base(device);
  }
}

std::shared_ptr<const ModelWeights> WeightAdopter::base(const Device& device) const {
  if (device.held_base) return device.held_base;
  return shared_base(settings_.model, layout_, device.placement, settings_.seed, device.sharding);
}

bool WeightAdopter::is_adopted(const NamedTensors& tensors) const {
  if (devices_.size() == 1) return devices_.front().can_use(tensors);
  const auto* const joined = dynamic_cast<const JoinedTensors*>(&tensors);
  return joined != nullptr &&
         std::ranges::equal(devices_, joined->shards(),
                            [](const Device& device, const auto& shard) { return device.can_use(*shard); });
}

WeightAdopter::Adopted WeightAdopter::adopt(const std::shared_ptr<const NamedTensors>& tensors) const {
  if (is_adopted(*tensors)) return without_master_weights(tensors);
  return is_adapter(*tensors) ? copy_adapter(*tensors) : copy_model(*tensors);
}

WeightAdopter::Adopted WeightAdopter::copy_model(const NamedTensors& tensors) const {
  const SlotReader reader = shard_reader(*layout_, reader_of(tensors));
  std::vector<std::vector<LinearWeights>> modules(devices_.size());
  for (ModuleId id = 0; id < layout_->modules.size(); ++id) {
    for (std::size_t rank = 0; rank < devices_.size(); ++rank) {
      modules[rank].push_back(read_module(devices_[rank].layout->modules[id], reader, devices_[rank].placement));
    }
  }
  JoinedTensors::Shards shards;
  for (const Device& device : devices_) {
    shards.push_back(std::make_shared<ModelWeights>(device.layout, std::move(modules[shards.size()])));
  }
  return join_shards(std::move(shards));
}

WeightAdopter::Adopted WeightAdopter::copy_adapter(const NamedTensors& tensors) const {
  const AdapterCopy copy(*layout_, tensors, lora_alpha(settings_.model, settings_.lora));
  const SlotReader reader = shard_reader(*copy.layout, reader_of(*copy.tensors));
  JoinedTensors::Shards shards;
  for (const Device& device : devices_) {
    const std::shared_ptr<const AdapterLayout> layout = shard_of(*layout_, copy.layout, device.sharding);
    shards.push_back(
        std::make_shared<AdaptedWeights>(base(device), layout, ModelWeights(layout, reader, device.placement)));
  }
  return join_shards(std::move(shards));
}

WeightAdopter::Adopted WeightAdopter::quantized(const NamedTensors& adopted) {
  const ComputeScope scope;
  JoinedTensors::Shards shards;
  for (Device& device : devices_) shards.push_back(device.quantized(shard(adopted, shards.size())));
  return join_shards(std::move(shards));
}

const NamedWeights& WeightAdopter::shard(const NamedTensors& adopted, std::size_t rank) const {
  const NamedTensors& own = devices_.size() == 1 ? adopted : *static_cast<const JoinedTensors&>(adopted).shards()[rank];
  return static_cast<const NamedWeights&>(own);
}

}  // namespace troupe
