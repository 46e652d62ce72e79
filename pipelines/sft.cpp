// Supervised fine-tuning, on one page. DriverShell saves, evaluates, pauses and stops between the steps.

#include "pipelines/sft.h"

#include <utility>

#include "pipelines/driver/expert_metrics.h"
#include "pipelines/driver/skipped_updates.h"
#include "pipelines/sft/held_out_loss.h"
#include "pipelines/sft/sft_state.h"

namespace troupe {

Task<> SftPipeline::loop() {
  co_await start();
  bool goes_on = co_await next_step();  // GCC 12 miscompiles a `co_await` in this loop's condition.
  while (goes_on) {
    co_await train_step(weights().version + 1);
    goes_on = co_await next_step();
  }
  co_return {};
}

Task<> SftPipeline::train_step(std::int64_t step) {
  co_await begin_update();
  ExampleBatch batch = next_batch_ ? std::move(*next_batch_) : batch_of_step(*data_.train, settings_, step);
  const auto tokens = static_cast<double>(batch.learnt_tokens);
  StepRequest update{.optimizer = settings_.policy.optimizer, .denominator = tokens};
  update.optimizer.lr =
      steered_lr().value_or(update.optimizer.lr) * settings_.policy.schedule.factor(step, settings_.steps);

  const Reply<AccumulateResult> accumulating = roles().accumulate(
      Trainer::policy, {.batch = std::move(batch.batch), .loss = {.name = "cross_entropy"}, .last = true});
  next_batch_ = batch_of_step(*data_.train, settings_, step + 1);  // While the trainer computes.
  AccumulateResult sums = co_await accumulating;
  const StepResult result = co_await roles().step(Trainer::policy, update);

  WeightSnapshot made = co_await roles().snapshot({.version = step});
  roles().publish(made);  // No generator listens, but a cluster's supervisor counts each version as progress.

  Metrics metrics{{"data/epoch", static_cast<double>(batch.epoch)},
                  {"tokens/trained", tokens},
                  {"tokens/total", static_cast<double>(batch.tokens)},
                  {"policy/loss", sums.totals[total::loss] / tokens},
                  {"policy/entropy", sums.totals[total::entropy] / tokens},
                  {"policy/grad_norm", result.grad_norm},
                  {"policy/lr", update.optimizer.lr},
                  {"policy/skipped", result.applied ? 0.0 : 1.0}};
  report_experts(sums.totals, metrics);
  end_step(std::move(made), metrics);
  check_skipped_updates(role::policy, skipped_streak_, step, metrics, observer());
  co_return {};
}

/// The trainer still holds these weights, since training waits for the evaluation.
Task<Metrics> SftPipeline::evaluate(WeightSnapshot /*weights*/) {
  return held_out_loss(roles(), data_.eval, settings_);
}

Task<DriverShell::StateWriter> SftPipeline::capture_state(Roles& /*roles*/, std::int64_t /*step*/) {
  co_return [streak = skipped_streak_](const ShellState& shell) { return write_sft_state({shell, streak}); };
}

SftPipeline::SftPipeline(const SftSettings& settings, SftData data, RunObserver& observer, const DriverStart& start)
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
