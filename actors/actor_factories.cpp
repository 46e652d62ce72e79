#include "actors/actor_factories.h"

namespace troupe {

ActorFactories& actor_factories() {
  static ActorFactories factories{
      .broadcaster = [](const Workplace& here) { return spawn_broadcaster(here.system); },
      .generator =
          [](const Workplace& here, const BroadcasterActor& broadcaster) {
            return spawn_generator(here.system, here.engines.make_inference_engine(), broadcaster);
          },
      .reward = [](const Workplace& here) { return spawn_reward(here.system, here.engines.make_reward()); },
      .policy =
          [](const Workplace& here) {
            const std::shared_ptr<TrainingEngine> policy = here.engines.make_policy();
            return spawn_policy(here.system, policy, here.engines.make_reference());
          },
      .critic = [](const Workplace& here) { return spawn_critic(here.system, here.engines.make_critic()); },
      .teacher = [](const Workplace& here) { return spawn_teacher(here.system, here.engines.make_teacher()); }};
  return factories;
}

}  // namespace troupe
