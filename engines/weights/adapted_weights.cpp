#include "engines/weights/adapted_weights.h"

#include <algorithm>
#include <stdexcept>

#include "messages/stored_tensors.h"

namespace troupe {

AdaptedWeights::AdaptedWeights(std::shared_ptr<const ModelWeights> base, std::shared_ptr<const AdapterLayout> layout,
                               ModelWeights adapter)
    : base_(std::move(base)), layout_(std::move(layout)), adapter_(std::move(adapter)) {
  for (ModuleId id = 0; id < base_->layout().modules.size(); ++id) modules_.push_back(base_->module(id));
  for (const AdapterLayout::Update& update : layout_->updates) {
    LowRank low_rank{.down = adapter_.module(update.down), .scale = layout_->scale()};
    for (const auto& [up, first_row] : update.parts) {
      low_rank.parts.push_back({.up = adapter_.module(up), .first_row = first_row});
    }
    modules_[update.target].low_rank = std::make_shared<LowRank>(std::move(low_rank));
  }
  if (const auto& head = layout_->value_head) modules_[head->target] = adapter_.module(head->own);
}

AdaptedWeights AdaptedWeights::on(std::shared_ptr<const ModelWeights> base) const {
  return {std::move(base), layout_, adapter_};
}

bool is_adapter(const NamedTensors& tensors) {
  const std::vector<std::string> names = tensors.names();
  return !names.empty() && names.front().starts_with(adapter_prefix);
}

AdapterCopy::AdapterCopy(const ModelLayout& model, const NamedTensors& original, double alpha) {
  const std::vector<std::string> names = original.names();
  std::map<std::string, TensorData> copies;
  for (const std::string& name : names) copies.emplace(name, original.read(name));
  const Projections projections = projections_in(model, names);
  const auto first = projections.empty() ? copies.end() : copies.find(up_name(*projections.begin()));
  if (first != copies.end() && first->second.shape.size() == 2 && first->second.shape[1] > 0) {
    const auto* const own = dynamic_cast<const AdaptedWeights*>(&original);
    layout = std::make_shared<AdapterLayout>(model, projections, first->second.shape[1],
                                             own != nullptr ? own->layout().alpha : alpha);
  }
  const std::vector<TensorSlot> slots = layout ? layout->slots() : std::vector<TensorSlot>();
  const auto fits = [&](const TensorSlot& slot) {
    return copies.contains(slot.name) && copies.at(slot.name).shape == slot.shape;
  };
  if (!layout || slots.size() != copies.size() || !std::ranges::all_of(slots, fits)) {
    throw std::invalid_argument("the adapter belongs to another model");
  }
  tensors = std::make_shared<StoredTensors>(std::move(copies));
}

}  // namespace troupe
