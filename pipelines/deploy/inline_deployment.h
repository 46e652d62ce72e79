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
  bool samples = true;  ///< A generator, a reward worker and a broadcaster.
  bool policy = true;
  bool critic = false;
  bool scores = true;  ///< If not, it samples without a reward worker.
};

/// Runs every role in this process, as `actor_factories` says.
std::unique_ptr<Deployment> inline_deployment(std::shared_ptr<EngineMaker> engines, RoleSet role_set);

/// Runs the actors that `compose` starts. It throws InputError if they lack one of `role_set`, or have one more.
std::unique_ptr<Deployment> inline_deployment(std::function<Actors(caf::actor_system&)> compose, RoleSet role_set);

}  // namespace troupe
