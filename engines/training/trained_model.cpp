#include "engines/training/trained_model.h"

#include <stdexcept>
#include <utility>

#include "engines/weights/adapted_weights.h"
#include "engines/weights/adapter_config.h"
#include "engines/weights/model_files.h"
#include "engines/weights/shared_base.h"

namespace troupe {

TrainedModel::TrainedModel(std::shared_ptr<const ModelLayout> layout, const TrainingEngineSettings& settings, Mesh mesh)
    : layout_(std::move(layout)), mesh_(std::move(mesh)), placement_(settings.placement) {
  const ModelSource& source = settings.model;
  if (settings.frozen) {
    hold(frozen_weights(source, layout_, placement_, settings.seed, mesh_.sharding));
    return;
  }
  SlotReader reader;
  if (const std::shared_ptr<const AdapterLayout> adapter = plan_adapter(source, *layout_, settings.lora)) {
    base_ = shared_base(source, layout_, placement_, settings.seed, mesh_.sharding);
    whole_ = adapter;
    trained_ = adapter_ = shard_of(*layout_, adapter, mesh_.sharding);
    reader = adapter_reader(source, *layout_, *adapter, settings.seed, settings.lora.seed.value_or(settings.seed));
  } else {
    whole_ = layout_;
    trained_ = shard_of(layout_, mesh_.sharding);
    reader = slot_reader(source, *layout_, settings.seed);
  }
  set_parameters({trained_, shard_reader(*whole_, std::move(reader)), placement_, Keep::fp32_on_host});
}

std::shared_ptr<const NamedTensors> TrainedModel::snapshot() const {
  if (!parameters_) return held_;
  return complete(parameters_->detached(/*shares_casts=*/!mesh_.shards() && !adapter_));
}

ModelWeights TrainedModel::copy_of(const NamedTensors& tensors) const {
  if (tensors.names().size() != whole_->slots().size()) {
    throw std::invalid_argument("the state belongs to another model, or to an adapter with other targets");
  }
  return {trained_, shard_reader(*whole_, reader_of(tensors)), placement_, Keep::fp32_on_host};
}

void TrainedModel::set_parameters(ModelWeights parameters) {
  parameters.keep_casts();
  hold(complete(parameters));
  parameters_ = std::move(parameters);
}

void TrainedModel::hold(std::shared_ptr<const NamedWeights> shard) {
  weights_ = held_ = std::move(shard);
  if (!mesh_.shards()) return;
  const auto* const adapted = dynamic_cast<const AdaptedWeights*>(held_.get());
  const ModelWeights& shards = adapted != nullptr ? *adapted->base() : dynamic_cast<const ModelWeights&>(*held_);
  gathered_ = std::make_unique<FsdpWeights>(layout_, shards, mesh_, placement_);
  weights_ = gathered_->weights();
  if (adapted != nullptr) weights_ = std::make_shared<AdaptedWeights>(adapted->on(gathered_->weights()));
}

std::shared_ptr<const NamedWeights> TrainedModel::complete(ModelWeights parameters) const {
  if (adapter_) return std::make_shared<AdaptedWeights>(base_, adapter_, std::move(parameters));
  return std::make_shared<ModelWeights>(std::move(parameters));
}

}  // namespace troupe
