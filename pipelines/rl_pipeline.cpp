#include "pipelines/rl_pipeline.h"

#include <exception>

#include "actors/controller.h"
#include "actors/rl/evaluation.h"
#include "actors/rl/rl_driver.h"
#include "actors/runtime/stage.h"

namespace troupe {
namespace {

//  controller ─prompts─▶ generator ─groups─▶ reward ─scores─▶ advantages ─┬─▶ critic
//                            ▲                                            └─▶ policy
//                            └─────────────── broadcaster ◀───── version s ─────┘
RunOutcome perform(const std::shared_ptr<Driver>& driver, const RlEngines& engines, const std::stop_token& stop) {
  Stage stage;
  caf::actor_system& system = stage.system();
  Cast cast;
  cast.broadcaster = stage.add(spawn_broadcaster(system));
  cast.generator = stage.add(spawn_generator(system, engines.inference, cast.broadcaster));
  cast.reward = stage.add(spawn_reward(system, engines.reward));
  if (engines.policy) cast.policy = stage.add(spawn_policy(system, engines.policy));
  if (engines.critic) cast.critic = stage.add(spawn_critic(system, engines.critic));
  return stage.wait_for(stage.add(spawn_controller(system, cast, driver)), stop);
}

}  // namespace

RunOutcome run_rl(const RlSettings& settings, const RlEngines& engines, const RunData& data, RunObserver& observer,
                  const std::stop_token& stop) {
  const auto driver = std::make_shared<RlDriver>(settings, data, engines.critic != nullptr, observer);
  RunOutcome outcome = perform(driver, engines, stop);
  try {
    driver->flush_rows();
  } catch (const std::exception& error) {
    // The caller must still get the weights, and the first cause.
    if (outcome.ending != Ending::failed) {
      outcome = {.ending = Ending::failed, .role = role::controller, .cause = error.what()};
    }
  }
  outcome.step = driver->weights().version;
  outcome.weights = driver->weights();
  return outcome;
}

EvalOutcome run_evaluation(const EvalSettings& settings, std::uint64_t seed, const RlEngines& engines,
                           const std::vector<EvalSource>& sources, const WeightSnapshot& weights,
                           const std::stop_token& stop) {
  const auto driver = std::make_shared<EvalDriver>(Evaluation(settings, seed, sources), weights);
  return {.run = perform(driver, engines, stop), .metrics = driver->metrics()};
}

}  // namespace troupe
