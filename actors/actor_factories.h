#pragma once

#include <cstdint>
#include <functional>

#include "actors/broadcaster.h"
#include "actors/engine_maker.h"
#include "actors/generator.h"
#include "actors/reward.h"
#include "actors/trainers.h"

namespace troupe {

/// The actors of a pipeline. The controller, which the run provides, drives them.
struct Actors {
  BroadcasterActor broadcaster;
  GeneratorActor generator;
  RewardActor reward;
  PolicyActor policy;
  CriticActor critic;    ///< Only for an advantage estimator that needs values.
  TeacherActor teacher;  ///< Only in a distillation.
};

/// What a factory is given to start one worker of a role. Only `system` outlives the factory's call.
struct Workplace {
  caf::actor_system& system;
  EngineMaker& engines;
  std::int64_t rank = 0;  ///< Among the role's workers.
};

/// How each role's workers are started, in whichever process the config places them.
struct ActorFactories {
  /// In a cluster, each generator's process has a broadcaster, which is given each version of the weights as it
  /// arrives.
  std::function<BroadcasterActor(const Workplace&)> broadcaster;
  std::function<GeneratorActor(const Workplace&, const BroadcasterActor&)> generator;
  std::function<RewardActor(const Workplace&)> reward;
  std::function<PolicyActor(const Workplace&)> policy;
  std::function<CriticActor(const Workplace&)> critic;
  std::function<TeacherActor(const Workplace&)> teacher;
};

/// The process's factories, which default to the built-in actors. A program may replace any before it starts a run.
ActorFactories& actor_factories();

}  // namespace troupe
