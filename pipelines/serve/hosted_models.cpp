#include "pipelines/serve/hosted_models.h"

#include <stdexcept>
#include <utility>

namespace troupe {

HostedModels::HostedModels(std::shared_ptr<TrainingEngine> base, Maker make) : make_(std::move(make)) {
  models_[0] = std::move(base);
}

void HostedModels::choose(const ModelChoice& choice) {
  chosen_ = choice.model;
  if (choice.drop) models_.erase(chosen_);
  if (choice.create) models_.emplace(chosen_, make_(*choice.create));
}

TrainingEngine& HostedModels::chosen() const {
  const auto found = models_.find(chosen_);
  if (found == models_.end()) throw std::logic_error("the model is not loaded");
  return *found->second;
}

}  // namespace troupe
