#include "actors/runtime/actor_system.h"

#include <caf/exit_reason.hpp>
#include <caf/logger.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>

#include <utility>

#include "actors/caf_compat/batching_scheduler.h"

namespace troupe {
namespace {

caf::actor_system_config& configure(caf::actor_system_config& config, const ActorSystem::Setup& setup) {
  use_batching_scheduler(config);
  // One for each role, so that a role that waits for its engine to stop delays no other.
  config.set("scheduler.max-threads", 6);
  if (setup) setup(config);
  return config;
}

}  // namespace

ActorSystem::ActorSystem(const Setup& setup) : system_(configure(config_, setup)) {}

ActorSystem::~ActorSystem() {
  for (const caf::actor& actor : actors_) caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
}

RunOutcome ActorSystem::wait_for(const ControllerActor& controller, const std::stop_token& stop, bool saves) {
  const std::stop_callback on_stop(stop, [&] {
    if (saves) {
      caf::anon_send(controller, Command{.action = Action::stop});
    } else {
      caf::anon_send_exit(controller, caf::exit_reason::user_shutdown);
    }
  });
  const caf::scoped_actor self(system_);
  self->monitor(controller);
  caf::error reason;
  self->receive([&](const caf::down_msg& down) { reason = down.reason; });

  if (!reason) return {.ending = Ending::done};
  if (reason == caf::exit_reason::user_shutdown) return {.ending = Ending::stopped};
  Failure failure = to_failure(system_, role::controller, reason);
  return {.ending = Ending::failed,
          .role = std::move(failure.role),
          .cause = std::move(failure.cause),
          .host = std::move(failure.host)};
}

CommandReply ActorSystem::steer(const ControllerActor& controller, const Command& command) {
  CommandReply reply;
  {
    const caf::scoped_actor self(system_);
    self->request(controller, std::chrono::seconds(30), command)
        .receive([&](CommandReply& answer) { reply = std::move(answer); },
                 [&](caf::error&) { reply.text = "the controller did not answer"; });
  }
  // The scoped actor gave this thread a hold on CAF's logger, and a system cannot end while any thread has one.
  caf::logger::set_current_actor_system(nullptr);
  return reply;
}

void ActorSystem::end(const caf::actor& actor) {
  const caf::scoped_actor self(system_);
  self->send_exit(actor, caf::exit_reason::user_shutdown);
  self->wait_for(actor);
}

}  // namespace troupe
