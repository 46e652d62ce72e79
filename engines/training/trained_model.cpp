#include "engines/training/trained_model.h"

#include <stdexcept>

#include "engines/model/adapted_weights.h"
#include "engines/model/adapter_config.h"
#include "engines/model/model_files.h"
#include "engines/model/shared_base.h"

namespace troupe {

TrainedModel::TrainedModel(const std::shared_ptr<const ModelLayout>& layout, const TrainingEngineSettings& settings)
    : placement_(settings.placement) {
  const ModelSource& source = settings.model;
  if (settings.frozen) {
    weights_ = frozen_weights(source, layout, placement_, settings.seed);
    return;
  }
  adapter_ = plan_adapter(source, *layout, settings.lora);
  if (adapter_) {
    base_ = shared_base(source, layout, placement_, settings.seed);
    trained_ = adapter_;
    const std::uint64_t adapter_seed = settings.lora.seed.value_or(settings.seed);
    set_parameters({trained_, adapter_reader(source, *layout, *adapter_, settings.seed, adapter_seed), placement_});
  } else {
    trained_ = layout;
    set_parameters({trained_, slot_reader(source, *layout, settings.seed), placement_});
  }
}

std::shared_ptr<const NamedTensors> TrainedModel::snapshot() const {
  if (!parameters_) return weights_;
  return complete(parameters_->map([](const at::Tensor& parameter) { return parameter.variable_data(); }));
}

ModelWeights TrainedModel::copy_of(const NamedTensors& tensors) const {
  if (tensors.names().size() != trained_->slots().size()) {
    throw std::invalid_argument("the state belongs to another model, or to an adapter with other targets");
  }
  return {trained_, reader_of(tensors), placement_};
}

void TrainedModel::set_parameters(ModelWeights parameters) {
  weights_ = complete(parameters);
  parameters_ = std::move(parameters);
}

std::shared_ptr<const NamedWeights> TrainedModel::complete(ModelWeights parameters) const {
  if (adapter_) return std::make_shared<AdaptedWeights>(base_, adapter_, std::move(parameters));
  return std::make_shared<ModelWeights>(std::move(parameters));
}

}  // namespace troupe
