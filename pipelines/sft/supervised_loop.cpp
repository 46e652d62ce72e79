#include "pipelines/sft/supervised_loop.h"

#include <utility>

#include "pipelines/driver/expert_metrics.h"
#include "pipelines/driver/skipped_updates.h"
#include "pipelines/sft/sft_state.h"

namespace troupe {

Task<> SupervisedLoop::loop() {
  co_await start();
  bool goes_on = co_await next_step();  // GCC 12 miscompiles a `co_await` in this loop's condition.
  while (goes_on) {
    co_await train_step(weights().version + 1);
    goes_on = co_await next_step();
  }
  co_return {};
}

Task<> SupervisedLoop::update(std::int64_t step, Totals totals, double denominator, Metrics metrics) {
  StepRequest request{.optimizer = settings_.policy.optimizer, .denominator = denominator};
  request.optimizer.lr =
      steered_lr().value_or(request.optimizer.lr) * settings_.policy.schedule.factor(step, settings_.steps);
  const StepResult result = co_await roles().step(Trainer::policy, request);
  WeightSnapshot made = co_await roles().snapshot({.version = step});
  roles().publish(made);  // No generator listens, but a cluster's supervisor counts each version as progress.

  metrics["policy/loss"] = totals[total::loss] / denominator;
  metrics["policy/grad_norm"] = result.grad_norm;
  metrics["policy/lr"] = request.optimizer.lr;
  metrics["policy/skipped"] = result.applied ? 0.0 : 1.0;
  report_experts(totals, metrics);
  end_step(std::move(made), metrics);
  check_skipped_updates(role::policy, skipped_streak_, step, metrics, observer());
  co_return {};
}

Task<DriverShell::StateWriter> SupervisedLoop::capture_state(Roles& /*roles*/, std::int64_t /*step*/) {
  co_return [streak = skipped_streak_](const ShellState& shell) { return write_sft_state({shell, streak}); };
}

SupervisedLoop::SupervisedLoop(const SftSettings& settings, SftData data, RunObserver& observer,
                               const DriverStart& start)
    : DriverShell({.steps = settings.steps,
                   .checkpoint_every = settings.checkpoint_every,
                   .eval_every = settings.eval_every,
                   .evaluation = data.eval.empty() ? EvaluationMode::none : EvaluationMode::on_policy,
                   .saves_best = settings.saves_best},
                  observer, start),
      settings_(settings),
      data_(std::move(data)) {
  if (!start.from) return;
  SftState state = read_sft_state(start.from->loop);
  skipped_streak_ = state.skipped_streak;
  resume(std::move(state.shell));
}

}  // namespace troupe
