#include "pipelines/rl_pipeline.h"

#include <exception>
#include <utility>

#include "actors/controller.h"
#include "pipelines/deploy/attempts.h"
#include "pipelines/rl/episodes.h"
#include "pipelines/rl/evaluation.h"
#include "pipelines/rl/rl_driver.h"

namespace troupe {

RunOutcome run_rl(const RlSettings& settings, Deployment& deployment, const RunData& data, RunObserver& observer,
                  const RunServices& services) {
  return run_attempts(
      settings.steps, deployment, observer, services, [&](const Cast& cast, std::optional<Checkpoint> from) {
        const auto driver = std::make_shared<RlDriver>(
            settings, data, static_cast<bool>(cast.critic), observer,
            RlStart{.saves = services.checkpoints != nullptr, .from = std::exchange(from, std::nullopt)});
        RunOutcome outcome = perform(driver, deployment, cast, services);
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
        return outcome;
      });
}

EvalOutcome run_evaluation(const EvalSettings& settings, std::uint64_t seed, const RlEngines& engines,
                           const std::vector<EvalSource>& sources, const WeightSnapshot& weights,
                           const std::stop_token& stop, const std::shared_ptr<const EpisodeRules>& episodes,
                           RunObserver* observer) {
  RunObserver nobody;
  const auto driver = std::make_shared<EvalDriver>(Evaluation(settings, seed, sources, Episodes::under(episodes)),
                                                   weights, observer != nullptr ? *observer : nobody);
  const std::unique_ptr<Deployment> deployment = inline_deployment(engines);
  Cast cast;
  deployment->start(cast, stop);
  return {.run = perform(driver, *deployment, cast, {.stop = stop}), .metrics = driver->metrics()};
}

}  // namespace troupe
