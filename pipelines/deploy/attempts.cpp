#include "pipelines/deploy/attempts.h"

#include <algorithm>
#include <map>
#include <utility>

#include "actors/controller.h"
#include "actors/runtime/actor_system.h"
#include "actors/watcher.h"

namespace troupe {
namespace {

/// A cluster reports its other roles itself.
std::map<std::string, StatusActor> roles_here(const Deployment& deployment, const Cast& cast,
                                              const ControllerActor& controller) {
  std::map<std::string, StatusActor> roles{{role::controller, controller}};
  if (!deployment.is_inline()) return roles;
  if (cast.generator) roles.insert({{role::generator, cast.generator}, {role::broadcaster, cast.broadcaster}});
  if (cast.reward) roles.emplace(role::reward, cast.reward);
  if (cast.policy) roles.emplace(role::policy, cast.policy);
  if (cast.critic) roles.emplace(role::critic, cast.critic);
  return roles;
}

RunOutcome attempt_from_newest(Deployment& deployment, RunObserver& observer, const RunServices& services,
                               const Attempt& attempt) {
  std::optional<Checkpoint> from;
  if (services.checkpoints != nullptr) from = services.checkpoints->rewind();
  const std::int64_t first = from ? from->step : 0;
  observer.on_rewind(first);

  std::stop_source stop;
  const auto request_stop = [&stop] { stop.request_stop(); };
  const std::stop_callback on_signal(services.stop, request_stop);
  const std::stop_callback on_command(services.live != nullptr ? services.live->stop_requested() : std::stop_token(),
                                      request_stop);
  if (services.live != nullptr) services.live->update([&](RunStatus& status) { status.step = first; });
  Cast cast;
  std::optional<RunOutcome> outcome = deployment.start(cast, stop.get_token());
  if (!outcome) outcome = attempt(cast, std::exchange(from, std::nullopt));
  outcome->step = std::max(first, outcome->weights.version);
  return *outcome;
}

}  // namespace

RunOutcome perform(const std::shared_ptr<Driver>& driver, Deployment& deployment, Cast cast,
                   const RunServices& services) {
  ActorSystem& actor_system = deployment.actor_system();
  LiveRun* live = services.live;
  if (services.checkpoints != nullptr) cast.saver = spawn_saver(actor_system.system(), *services.checkpoints);
  ControllerActor controller;
  caf::actor watcher;
  if (live == nullptr) {
    controller = spawn_controller(actor_system.system(), cast, driver);
  } else {
    live->start_steering([&](std::vector<Command> standing) {
      controller = spawn_controller(actor_system.system(), cast, driver, live, std::move(standing));
      return [&](const Command& command) { return actor_system.steer(controller, command); };
    });
    watcher = spawn_watcher(actor_system.system(), roles_here(deployment, cast, controller), *live);
  }
  RunOutcome outcome = actor_system.wait_for(controller, services.stop, /*saves=*/services.checkpoints != nullptr);
  if (live != nullptr) {
    live->end_steering();
    actor_system.end(watcher);
  }
  if (cast.saver) actor_system.end(caf::actor_cast<caf::actor>(cast.saver));
  return outcome;
}

RunOutcome run_attempts(std::int64_t steps, Deployment& deployment, RunObserver& observer, const RunServices& services,
                        const Attempt& attempt) {
  if (services.live != nullptr) services.live->update([&](RunStatus& status) { status.steps = steps; });
  RunOutcome outcome = attempt_from_newest(deployment, observer, services, attempt);
  // After a signal there is no time to start trainers again, and a rewind would pass the loss off as a clean stop.
  while (outcome.ending == Ending::failed && deployment.recover(outcome) && !services.stop.stop_requested()) {
    outcome = attempt_from_newest(deployment, observer, services, attempt);
  }
  deployment.shutdown();
  return outcome;
}

}  // namespace troupe
