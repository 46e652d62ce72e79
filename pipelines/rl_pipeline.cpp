#include "pipelines/rl_pipeline.h"

#include <exception>
#include <map>

#include "actors/controller.h"
#include "actors/rl/episodes.h"
#include "actors/rl/evaluation.h"
#include "actors/rl/rl_driver.h"
#include "actors/runtime/stage.h"
#include "actors/runtime/watcher.h"

namespace troupe {
namespace {

/// A cluster reports its other roles itself.
std::map<std::string, StatusActor> roles_here(const Company& company, const Cast& cast,
                                              const ControllerActor& controller) {
  std::map<std::string, StatusActor> roles{{role::controller, controller}};
  if (!company.is_inline()) return roles;
  roles.insert({{role::generator, cast.generator}, {role::reward, cast.reward}, {role::broadcaster, cast.broadcaster}});
  if (cast.policy) roles.emplace(role::policy, cast.policy);
  if (cast.critic) roles.emplace(role::critic, cast.critic);
  return roles;
}

/// Runs one controller to its end.
RunOutcome perform(const std::shared_ptr<Driver>& driver, Company& company, Cast cast, const RunServices& services) {
  Stage& stage = company.stage();
  LiveRun* live = services.live;
  if (services.checkpoints != nullptr) cast.saver = spawn_saver(stage.system(), *services.checkpoints);
  const ControllerActor controller = spawn_controller(stage.system(), cast, driver, live);
  caf::actor watcher;
  if (live != nullptr) {
    watcher = spawn_watcher(stage.system(), roles_here(company, cast, controller), *live);
    live->set_steering([&](const Order& order) { return stage.steer(controller, order); });
  }
  RunOutcome outcome = stage.wait_for(controller, services.stop, /*saves=*/services.checkpoints != nullptr);
  if (live != nullptr) {
    live->set_steering(nullptr);
    stage.end(watcher);
  }
  if (cast.saver) stage.end(caf::actor_cast<caf::actor>(cast.saver));
  return outcome;
}

/// From the newest checkpoint to the end of the run, or to a failure.
RunOutcome attempt(const RlSettings& settings, Company& company, const RunData& data, RunObserver& observer,
                   const RunServices& services) {
  RlStart start{.saves = services.checkpoints != nullptr};
  if (start.saves) start.from = services.checkpoints->rewind();
  const std::int64_t first = start.from ? start.from->step : 0;
  observer.on_rewind(first);

  Cast cast;
  if (std::optional<RunOutcome> ended = company.assemble(cast, services.stop)) {
    ended->step = first;
    return *ended;
  }
  const auto driver =
      std::make_shared<RlDriver>(settings, data, static_cast<bool>(cast.critic), observer, std::exchange(start, {}));
  RunOutcome outcome = perform(driver, company, cast, services);
  if (outcome.ending == Ending::done && driver->stopped()) outcome.ending = Ending::stopped;
  try {
    driver->flush_rows();
  } catch (const std::exception& error) {
    // The caller must still get the weights, and the first cause.
    if (outcome.ending != Ending::failed) {
      outcome = {.ending = Ending::failed, .role = role::controller, .cause = error.what()};
    }
  }
  outcome.weights = driver->weights();
  outcome.step = std::max(first, outcome.weights.version);
  return outcome;
}

}  // namespace

RunOutcome run_rl(const RlSettings& settings, Company& company, const RunData& data, RunObserver& observer,
                  const RunServices& services) {
  if (services.live != nullptr) services.live->update([&](RunStatus& status) { status.steps = settings.steps; });
  RunOutcome outcome = attempt(settings, company, data, observer, services);
  while (outcome.ending == Ending::failed && company.recover(outcome)) {
    outcome = attempt(settings, company, data, observer, services);
  }
  company.dismiss();
  return outcome;
}

EvalOutcome run_evaluation(const EvalSettings& settings, std::uint64_t seed, const RlEngines& engines,
                           const std::vector<EvalSource>& sources, const WeightSnapshot& weights,
                           const std::stop_token& stop, const std::shared_ptr<const EpisodeRules>& episodes) {
  const auto driver =
      std::make_shared<EvalDriver>(Evaluation(settings, seed, sources, Episodes::under(episodes)), weights);
  const std::unique_ptr<Company> company = inline_company(engines);
  Cast cast;
  company->assemble(cast, stop);
  return {.run = perform(driver, *company, cast, {.stop = stop}), .metrics = driver->metrics()};
}

}  // namespace troupe
