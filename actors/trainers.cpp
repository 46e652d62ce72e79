#include "actors/trainers.h"

#include <caf/actor_system.hpp>

#include <map>
#include <utility>

#include "actors/runtime/engine_actor.h"
#include "engines/algorithms/loss_outputs.h"
#include "engines/algorithms/loss_registry.h"
#include "engines/training/training_engine.h"

namespace troupe {
namespace {

/// Implements the policy, the critic and the teacher. Only the policy's handle has SnapshotRequest.
class EngineTrainer final : public EngineActor<PolicyActor> {
 public:
  EngineTrainer(caf::actor_config& config, const char* role, std::shared_ptr<TrainingEngine> engine,
                std::shared_ptr<TrainingEngine> reference)
      : EngineActor(config, role), models_{{0, std::move(engine)}}, reference_(std::move(reference)) {}

  behavior_type make_behavior() override {
    return {
        [this](ForwardRequest& message) {
          return compute("forward pass", [this, work = std::move(message)] { return forward(work); });
        },
        [this](AccumulateRequest& message) {
          return compute("forward and backward pass", [this, work = std::move(message)] { return accumulate(work); });
        },
        [this](const StepRequest& message) {
          return compute("optimiser step", [this, message] { return model(message.model).step(message); });
        },
        [this](StateRequest message) {
          return compute("copying its state", [this, message] { return model(message.model).state(); });
        },
        [this](TrainerState& message) {
          return compute("restoring its state", [this, state = std::move(message)] {
            model(state.model).restore(state);
            return Done{};
          });
        },
        [this](ModelChoice& message) {
          return compute("creating or freeing a model",
                         [this, choice = std::move(message)] { return change_models(choice); });
        },
        on_status(),
        [this](SnapshotRequest message) {
          report_version(message.version);
          return compute("snapshot",
                         [this, message] { return WeightSnapshot{message.version, model(message.model).snapshot()}; });
        },
        on_handed_back(),
    };
  }

 private:
  ForwardResult forward(const ForwardRequest& work) {
    if (work.reference && !reference_) throw std::logic_error("there is no reference model");
    return (work.reference ? *reference_ : model(work.model)).forward(work.batch);
  }

  AccumulateResult accumulate(const AccumulateRequest& work) {
    TrainingEngine& engine = model(work.model);
    if (work.last) engine.expect_last_batch();
    // A loss may own a process, so it is kept for as long as its settings last.
    if (!loss_ || work.loss != loss_settings_) {
      loss_ = losses().make(work.loss.name, work.loss);
      loss_settings_ = work.loss;
    }
    if (!work.with_outputs) return {engine.accumulate(work.batch, *loss_)};
    Totals totals;
    BatchOutputs seen = record_outputs(
        *loss_, work.batch, [&](const Loss& recording) { totals = engine.accumulate(work.batch, recording); });
    return {.totals = std::move(totals), .outputs = std::move(seen.outputs), .candidates = std::move(seen.candidates)};
  }

  Done change_models(const ModelChoice& choice) {
    if (choice.drop) models_.erase(choice.model);
    if (choice.create) models_.emplace(choice.model, model(0).make_model(*choice.create));
    return {};
  }

  TrainingEngine& model(ModelId id) {
    const auto found = models_.find(id);
    if (found == models_.end()) throw std::logic_error("the model is not loaded");
    return *found->second;
  }

  // Used only on the worker thread.
  std::map<ModelId, std::shared_ptr<TrainingEngine>> models_;
  std::shared_ptr<TrainingEngine> reference_;
  std::shared_ptr<const Loss> loss_;
  LossSettings loss_settings_;
};

}  // namespace

PolicyActor spawn_policy(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine,
                         std::shared_ptr<TrainingEngine> reference) {
  return system.spawn<EngineTrainer>(role::policy, std::move(engine), std::move(reference));
}

CriticActor spawn_critic(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine) {
  return system.spawn<EngineTrainer>(role::critic, std::move(engine), std::shared_ptr<TrainingEngine>());
}

TeacherActor spawn_teacher(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine) {
  return system.spawn<EngineTrainer>(role::teacher, std::move(engine), std::shared_ptr<TrainingEngine>());
}

}  // namespace troupe
