#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "engines/training/training_engine.h"
#include "messages/requests.h"

namespace troupe {

/// A server's models as one engine, which behaves as the model that was chosen last.
class HostedModels final : public TrainingEngine {
 public:
  using Maker = std::function<std::shared_ptr<TrainingEngine>(const ModelRecipe&)>;

  /// `base` is frozen. It is model 0, and keeps in memory what adapters share.
  HostedModels(std::shared_ptr<TrainingEngine> base, Maker make);

  /// If it throws, no model is chosen, so that what follows cannot reach the wrong one.
  void choose(const ModelChoice& choice);

  [[nodiscard]] ForwardResult forward(const TrainingBatch& batch) override { return chosen().forward(batch); }
  Totals accumulate(const TrainingBatch& batch, const Loss& loss) override { return chosen().accumulate(batch, loss); }
  void expect_last_batch() override { chosen().expect_last_batch(); }
  StepResult step(const StepRequest& request) override { return chosen().step(request); }
  [[nodiscard]] std::shared_ptr<const NamedTensors> snapshot() override { return chosen().snapshot(); }
  [[nodiscard]] std::shared_ptr<const NamedTensors> gradients() override { return chosen().gradients(); }
  [[nodiscard]] TrainerState state() override { return chosen().state(); }
  void restore(const TrainerState& state) override { chosen().restore(state); }

 private:
  [[nodiscard]] TrainingEngine& chosen() const;

  Maker make_;
  std::map<std::int64_t, std::shared_ptr<TrainingEngine>> models_;
  std::int64_t chosen_ = 0;
};

}  // namespace troupe
