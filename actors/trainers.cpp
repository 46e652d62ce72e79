#include "actors/trainers.h"

#include <caf/actor_system.hpp>

#include <utility>

#include "actors/runtime/engine_actor.h"
#include "engines/algorithms/loss_outputs.h"
#include "engines/algorithms/loss_registry.h"
#include "engines/training/training_engine.h"
#include "pipelines/serve/hosted_models.h"

namespace troupe {
namespace {

/// Both trainers. The critic's handle leaves out the snapshot.
class EngineTrainer final : public EngineActor<PolicyActor> {
 public:
  EngineTrainer(caf::actor_config& config, const char* role, std::shared_ptr<TrainingEngine> engine,
                std::shared_ptr<TrainingEngine> reference)
      : EngineActor(config, role), engine_(std::move(engine)), reference_(std::move(reference)) {}

  behavior_type make_behavior() override {
    return {
        [this](ForwardRequest& message) {
          return compute("forward pass", [this, work = std::move(message)] { return forward(work); });
        },
        [this](AccumulateRequest& message) {
          return compute("forward and backward pass", [this, work = std::move(message)] { return accumulate(work); });
        },
        [this](const StepRequest& message) {
          return compute("optimiser step", [this, message] { return engine_->step(message); });
        },
        [this](StateRequest) { return compute("copying its state", [this] { return engine_->state(); }); },
        [this](TrainerState& message) {
          return compute("restoring its state", [this, state = std::move(message)] {
            engine_->restore(state);
            return Done{};
          });
        },
        [this](ModelChoice& message) {
          return compute("choosing a model", [this, choice = std::move(message)] { return choose(choice); });
        },
        on_status(),
        [this](SnapshotRequest message) {
          report_version(message.version);
          return compute("snapshot", [this, message] { return WeightSnapshot{message.version, engine_->snapshot()}; });
        },
        on_handed_back(),
    };
  }

 private:
  ForwardResult forward(const ForwardRequest& work) {
    if (work.reference && !reference_) throw std::logic_error("there is no reference model");
    return (work.reference ? reference_ : engine_)->forward(work.batch);
  }

  AccumulateResult accumulate(const AccumulateRequest& work) {
    if (work.last) engine_->expect_last_batch();
    const std::shared_ptr<const Loss> loss = losses().make(work.loss.name, work.loss);
    if (!work.with_outputs) return {engine_->accumulate(work.batch, *loss)};
    AccumulateResult result;
    result.totals = engine_->accumulate(work.batch, *recording_outputs(loss, result.outputs));
    return result;
  }

  Done choose(const ModelChoice& choice) {
    auto* const models = dynamic_cast<HostedModels*>(engine_.get());
    if (models == nullptr) throw std::logic_error("this trainer has only one model");
    models->choose(choice);
    return {};
  }

  std::shared_ptr<TrainingEngine> engine_;
  std::shared_ptr<TrainingEngine> reference_;
};

}  // namespace

PolicyActor spawn_policy(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine,
                         std::shared_ptr<TrainingEngine> reference) {
  return system.spawn<EngineTrainer>(role::policy, std::move(engine), std::move(reference));
}

CriticActor spawn_critic(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine) {
  return system.spawn<EngineTrainer>(role::critic, std::move(engine), std::shared_ptr<TrainingEngine>());
}

}  // namespace troupe
