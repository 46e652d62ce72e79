#include "engines/training/model_host.h"

#include <utility>

namespace troupe {
namespace {

class ModelHost final : public TrainingEngine {
 public:
  ModelHost(std::string engine, TrainingEngineSettings settings)
      : engine_(std::move(engine)), settings_(std::move(settings)) {
    TrainingEngineSettings frozen = settings_;
    frozen.frozen = true;
    base_ = training_engines().make(engine_, frozen);
  }

  std::shared_ptr<TrainingEngine> make_model(const ModelRecipe& recipe) override {
    TrainingEngineSettings settings = settings_;
    settings.head = recipe.critic ? Head::value : Head::policy;
    settings.lora = {recipe.lora_rank, settings_.lora.alpha, recipe.lora_targets, recipe.lora_seed};
    return training_engines().make(engine_, settings);
  }

  ForwardResult forward(const TrainingBatch& batch) override { return base_->forward(batch); }
  Totals accumulate(const TrainingBatch& batch, const Loss& loss) override { return base_->accumulate(batch, loss); }
  StepResult step(const StepRequest& request) override { return base_->step(request); }
  std::shared_ptr<const NamedTensors> snapshot() override { return base_->snapshot(); }
  std::shared_ptr<const NamedTensors> gradients() override { return base_->gradients(); }
  TrainerState state() override { return base_->state(); }
  void restore(const TrainerState& state) override { base_->restore(state); }

 private:
  std::string engine_;
  TrainingEngineSettings settings_;
  std::shared_ptr<TrainingEngine> base_;
};

}  // namespace

std::shared_ptr<TrainingEngine> make_model_host(const std::string& engine, const TrainingEngineSettings& settings) {
  return std::make_shared<ModelHost>(engine, settings);
}

}  // namespace troupe
