#include "actors/trainers.h"

#include <caf/actor_system.hpp>

#include <utility>

#include "actors/runtime/engine_actor.h"
#include "engines/algorithms/loss_registry.h"
#include "engines/training/training_engine.h"

namespace troupe {
namespace {

/// Both trainers. The critic's handle leaves out the snapshot.
class EngineTrainer final : public EngineActor<PolicyActor> {
 public:
  EngineTrainer(caf::actor_config& config, const char* role, std::shared_ptr<TrainingEngine> engine)
      : EngineActor(config, role), engine_(std::move(engine)) {}

  behavior_type make_behavior() override {
    return {
        [this](ForwardRequest& message) {
          return compute("forward pass", [this, batch = std::move(message.batch)] { return engine_->forward(batch); });
        },
        [this](AccumulateRequest& message) {
          return compute("forward and backward pass", [this, work = std::move(message)] { return accumulate(work); });
        },
        [this](const StepRequest& message) {
          return compute("optimiser step", [this, message] { return engine_->step(message); });
        },
        on_status(),
        [this](SnapshotRequest message) {
          return compute("snapshot", [this, message] { return WeightSnapshot{message.version, engine_->snapshot()}; });
        },
        on_handed_back(),
    };
  }

 private:
  AccumulateResult accumulate(const AccumulateRequest& work) {
    return {engine_->accumulate(work.batch, *losses().make(work.loss.name, work.loss))};
  }

  std::shared_ptr<TrainingEngine> engine_;
};

}  // namespace

PolicyActor spawn_policy(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine) {
  return system.spawn<EngineTrainer>(role::policy, std::move(engine));
}

CriticActor spawn_critic(caf::actor_system& system, std::shared_ptr<TrainingEngine> engine) {
  return system.spawn<EngineTrainer>(role::critic, std::move(engine));
}

}  // namespace troupe
