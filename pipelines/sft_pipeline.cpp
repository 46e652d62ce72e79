#include "pipelines/sft_pipeline.h"

#include <utility>

#include "actors/controller.h"
#include "engines/ops/thread_pool.h"
#include "pipelines/deploy/attempts.h"
#include "pipelines/deploy/engines.h"
#include "pipelines/sft/sft_driver.h"

namespace troupe {
namespace {

SftSettings settings_of(const Config& config) {
  return {.steps = config.rl.steps,
          .batch_size = config.sft.batch_size,
          .seed = config.rl.seed,
          .shuffle = config.rl.shuffle,
          .policy = config.rl.policy,
          .eval_every = config.rl.eval.every,
          .checkpoint_every = config.rl.checkpoint_every,
          .saves_best = config.rl.saves_best,
          .eval_max_rows = config.rl.eval.max_rows};
}

//  controller ─examples─▶ policy
RunOutcome drive(const SftSettings& settings, const SftData& data, Deployment& deployment, RunObserver& observer,
                 const RunServices& services) {
  return run_attempts(
      settings.steps, deployment, observer, services, [&](const Cast& cast, std::optional<Checkpoint> from) {
        const auto driver =
            std::make_shared<SftDriver>(settings, data, observer, services.checkpoints != nullptr, std::move(from));
        RunOutcome outcome = perform(driver, deployment, cast, services);
        if (outcome.ending == Ending::done && driver->stopped()) outcome.ending = Ending::stopped;
        outcome.weights = driver->weights();
        return outcome;
      });
}

struct EvaluationListener final : RunObserver {
  void on_evaluation(std::int64_t /*step*/, const Metrics& metrics) override { heard = metrics; }

  Metrics heard;
};

}  // namespace

RunOutcome run_sft(const RunPlan& plan, Deployment& deployment, RunObserver& observer, const RunServices& services) {
  return drive(settings_of(plan.config), plan.sft, deployment, observer, services);
}

EvalOutcome run_sft_evaluation(const RunPlan& plan) {
  SftSettings settings = settings_of(plan.config);
  settings.steps = 0;
  EvaluationListener listener;
  limit_cores(plan.config.threads.value_or(0));
  const std::unique_ptr<Deployment> deployment =
      inline_deployment(RlEngines{.policy = make_frozen_policy(plan.config, plan.policy.source)});
  return {.run = drive(settings, plan.sft, *deployment, listener, {}), .metrics = listener.heard};
}

}  // namespace troupe
