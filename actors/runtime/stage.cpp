#include "actors/runtime/stage.h"

#include <caf/atom.hpp>
#include <caf/exit_reason.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>

#include <utility>

namespace troupe {
namespace {

caf::actor_system_config& configure(caf::actor_system_config& config) {
  // Idle threads of the default scheduler poll for work, on cores that the engines need.
  config.set("scheduler.policy", caf::atom("sharing"));
  // One for each role, so that a role that waits for its engine to stop delays no other.
  config.set("scheduler.max-threads", 6);
  return config;
}

}  // namespace

Stage::Stage() : system_(configure(config_)) {}

Stage::~Stage() {
  for (const caf::actor& actor : actors_) caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
}

RunOutcome Stage::wait_for(const ControllerActor& controller, const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [&] { caf::anon_send_exit(controller, caf::exit_reason::user_shutdown); });
  const caf::scoped_actor self(system_);
  self->monitor(controller);
  caf::error reason;
  self->receive([&](const caf::down_msg& down) { reason = down.reason; });

  if (!reason) return {.ending = Ending::done};
  if (reason == caf::exit_reason::user_shutdown) return {.ending = Ending::stopped};
  Failure failure = to_failure(system_, role::controller, reason);
  return {.ending = Ending::failed, .role = std::move(failure.role), .cause = std::move(failure.cause)};
}

}  // namespace troupe
