#include "actors/runtime/actor_system.h"

#include <caf/exit_reason.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>

#include <utility>

#include "actors/caf_compat/batching_scheduler.h"

namespace troupe {
namespace {

caf::actor_system_config& configure(caf::actor_system_config& config, const ActorSystem::Setup& setup) {
  use_batching_scheduler(config);
  // One thread for each role, so that a role that waits for its engine to stop delays no other.
  config.set("scheduler.max-threads", 6);
  if (setup) setup(config);
  return config;
}

}  // namespace

ActorSystem::ActorSystem(const Setup& setup) : system_(configure(config_, setup)) {}

ActorSystem::~ActorSystem() {
  for (const caf::actor& actor : actors_) caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
}

void ActorSystem::end_untyped(const caf::actor& actor) {
  const caf::scoped_actor self(system_);
  self->send_exit(actor, caf::exit_reason::user_shutdown);
  self->wait_for(actor);
}

}  // namespace troupe
