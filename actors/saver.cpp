#include "actors/saver.h"

#include <caf/actor_system.hpp>

#include <utility>

#include "actors/runtime/engine_actor.h"

namespace troupe {
namespace {

class Saver final : public EngineActor<SaverActor> {
 public:
  Saver(caf::actor_config& config, Checkpoints* checkpoints)
      : EngineActor(config, role::controller), checkpoints_(checkpoints) {}

  behavior_type make_behavior() override {
    return {
        [this](Checkpoint& message) {
          return compute("saving", [this, checkpoint = std::move(message)] {
            checkpoints_->save(checkpoint);
            return Done{};
          });
        },
        on_status(),
        on_handed_back(),
    };
  }

 private:
  Checkpoints* checkpoints_;
};

}  // namespace

SaverActor spawn_saver(caf::actor_system& system, Checkpoints& checkpoints) {
  return system.spawn<Saver>(&checkpoints);
}

}  // namespace troupe
