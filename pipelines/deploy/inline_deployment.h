#pragma once

#include <functional>
#include <memory>

#include "actors/engine_maker.h"
#include "pipelines/deploy/deployment.h"

namespace caf {
class actor_system;  // NOLINT(readability-identifier-naming)
}

namespace troupe {

struct Actors;

/// The roles that a run has.
struct RoleSet {
  bool samples = true;  ///< Whether it has a generator, a reward worker and a broadcaster.
  bool policy = true;
  bool critic = false;
  bool scores = true;  ///< If not, it samples without a reward worker.
  bool teacher = false;
};

/// Runs every role in this process, as `actor_factories` says.
std::unique_ptr<Deployment> inline_deployment(std::shared_ptr<EngineMaker> engines, RoleSet role_set);

struct GivenEngines {
  std::shared_ptr<InferenceEngine> inference;  ///< Needs no weights: it is sent the policy's.
  std::shared_ptr<Reward> reward;
  std::shared_ptr<TrainingEngine> policy;
  std::shared_ptr<TrainingEngine> critic;     ///< Only for an estimator that needs values.
  std::shared_ptr<TrainingEngine> reference;  ///< Only for a KL penalty or DPO.
  std::shared_ptr<TrainingEngine> teacher;
};

/// The same, with a role for each engine that is given.
std::unique_ptr<Deployment> inline_deployment(GivenEngines engines);

/// Runs the actors that `compose` starts. It throws InputError if they lack one of `role_set`, or have one more.
std::unique_ptr<Deployment> inline_deployment(std::function<Actors(caf::actor_system&)> compose, RoleSet role_set);

}  // namespace troupe
