#include "pipelines/attempts.h"

#include <algorithm>
#include <map>
#include <utility>

#include "actors/controller.h"
#include "actors/runtime/stage.h"
#include "actors/runtime/watcher.h"

namespace troupe {
namespace {

/// A cluster reports its other roles itself.
std::map<std::string, StatusActor> roles_here(const Company& company, const Cast& cast,
                                              const ControllerActor& controller) {
  std::map<std::string, StatusActor> roles{{role::controller, controller}};
  if (!company.is_inline()) return roles;
  if (cast.generator) roles.insert({{role::generator, cast.generator}, {role::broadcaster, cast.broadcaster}});
  if (cast.reward) roles.emplace(role::reward, cast.reward);
  if (cast.policy) roles.emplace(role::policy, cast.policy);
  if (cast.critic) roles.emplace(role::critic, cast.critic);
  return roles;
}

RunOutcome attempt_from_newest(Company& company, RunObserver& observer, const RunServices& services,
                               const Attempt& attempt) {
  std::optional<Checkpoint> from;
  if (services.checkpoints != nullptr) from = services.checkpoints->rewind();
  const std::int64_t first = from ? from->step : 0;
  observer.on_rewind(first);

  std::stop_source stop;
  const auto request_stop = [&stop] { stop.request_stop(); };
  const std::stop_callback on_signal(services.stop, request_stop);
  const std::stop_callback on_order(services.live != nullptr ? services.live->stop_ordered() : std::stop_token(),
                                    request_stop);
  if (services.live != nullptr) services.live->update([&](RunStatus& status) { status.step = first; });
  Cast cast;
  std::optional<RunOutcome> outcome = company.assemble(cast, stop.get_token());
  if (!outcome) outcome = attempt(cast, std::exchange(from, std::nullopt));
  outcome->step = std::max(first, outcome->weights.version);
  return *outcome;
}

}  // namespace

RunOutcome perform(const std::shared_ptr<Driver>& driver, Company& company, Cast cast, const RunServices& services) {
  Stage& stage = company.stage();
  LiveRun* live = services.live;
  if (services.checkpoints != nullptr) cast.saver = spawn_saver(stage.system(), *services.checkpoints);
  ControllerActor controller;
  caf::actor watcher;
  if (live == nullptr) {
    controller = spawn_controller(stage.system(), cast, driver);
  } else {
    live->start_steering([&](std::vector<Order> standing) {
      controller = spawn_controller(stage.system(), cast, driver, live, std::move(standing));
      return [&](const Order& order) { return stage.steer(controller, order); };
    });
    watcher = spawn_watcher(stage.system(), roles_here(company, cast, controller), *live);
  }
  RunOutcome outcome = stage.wait_for(controller, services.stop, /*saves=*/services.checkpoints != nullptr);
  if (live != nullptr) {
    live->end_steering();
    stage.end(watcher);
  }
  if (cast.saver) stage.end(caf::actor_cast<caf::actor>(cast.saver));
  return outcome;
}

RunOutcome run_attempts(std::int64_t steps, Company& company, RunObserver& observer, const RunServices& services,
                        const Attempt& attempt) {
  if (services.live != nullptr) services.live->update([&](RunStatus& status) { status.steps = steps; });
  RunOutcome outcome = attempt_from_newest(company, observer, services, attempt);
  // After a signal there is no time to start trainers again, and a rewind would pass the loss off as a clean stop.
  while (outcome.ending == Ending::failed && company.recover(outcome) && !services.stop.stop_requested()) {
    outcome = attempt_from_newest(company, observer, services, attempt);
  }
  company.dismiss();
  return outcome;
}

}  // namespace troupe
