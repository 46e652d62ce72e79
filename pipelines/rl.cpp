// Asynchronous RL and distillation, on one page: sample, score, train, publish. Each call on roles() is a message to an
// actor, and each co_await lets other groups go on meanwhile. DriverShell saves, evaluates, pauses and stops between
// the steps.

#include "pipelines/rl.h"

#include <utility>

#include "pipelines/rl/teaching.h"

namespace troupe {

Task<> RlPipeline::loop() {
  co_await start();
  rollout_metrics_.start(roles());
  publish_and_issue(weights());
  bool goes_on = co_await next_step();  // GCC 12 miscompiles a `co_await` in this loop's condition.
  while (goes_on) {
    co_await train_step(weights().version + 1);
    goes_on = co_await next_step();
  }
  co_return {};
}

/// A new version lets the groups of one more step start, up to `rollout.max_staleness` steps ahead of the trainer.
void RlPipeline::publish_and_issue(const WeightSnapshot& weights) {
  roles().publish(weights);
  scheduler_.issue(weights);  // Starts a `roll_out` for each new group.
}

/// Sample and score. Many groups do this at once, while the trainers work on earlier steps.
Task<> RlPipeline::roll_out(IssuedGroup& group) {
  if (group.holder == Holder::generator) {  // A group from a checkpoint may have all its responses already.
    co_await sample(roles(), episodes_.get(), group.prompt, scheduler_.request_for(group), group.rollout);
    if (!scheduler_.on_sampled(group)) co_return {};
  }
  if (settings_.distill) {
    co_await consult_teacher(roles(), *settings_.distill, settings_.rollout.sampling.temperature, group.prompt,
                             group.rollout);
  }
  const ScoreContext context{.step = group.ticket.step, .has_reward = settings_.rewards(group.prompt.source)};
  co_await score(roles(), episodes_.get(), group.prompt, context, group.rollout);
  scheduler_.on_scored(group);
  co_return {};
}

Task<> RlPipeline::train_step(std::int64_t step) {
  // Train. The trainers start on each group as soon as it is scored.
  RlStep training(roles(), settings_, *estimator_, step, steered_lr());
  while (!training.has_all_groups()) {
    const ResponseRange arrived = training.add(co_await scheduler_.take(step));
    if (arrived.empty()) continue;
    co_await training.compute_advantages(arrived);
    if (training.streams()) co_await training.accumulate(arrived);
  }
  co_await begin_update();
  co_await training.update();

  // Publish. A step that left the policy alone publishes the same tensors under its own number.
  const Stopwatch snapshot_time;
  WeightSnapshot made{.version = step, .tensors = weights().tensors};
  if (training.changed_policy()) made = co_await roles().snapshot({.version = step});
  Metrics metrics{{"time/weight_sync", snapshot_time.seconds()}, {"time/trainer_idle", take_idle_seconds()}};
  scheduler_.mark_trained(step, metrics);
  publish_and_issue(made);

  // Report.
  const GeneratorUsage usage = co_await roles().generator_usage();
  const std::vector<TrainedSample> samples = std::move(training).finish(metrics);
  rollout_metrics_.add(step, samples, usage, metrics);
  end_step(std::move(made), metrics, samples);
  co_await settle(scheduler_.settle());  // A deterministic run first finishes sampling under the older version.
  health_.check(step, metrics);
  co_return {};
}

Task<DriverShell::StateWriter> RlPipeline::capture_state(Roles& roles, std::int64_t step) {
  LoopState state{.health = health_.streaks()};
  state.rollouts = co_await scheduler_.capture(roles, step);
  co_return [this, saved = std::move(state)](const ShellState& shell) mutable {
    saved.shell = shell;
    return write_loop_state(saved, settings_, scheduler_.prompt_count());
  };
}

RlPipeline::RlPipeline(const RlSettings& settings, const RunData& data, bool has_critic, RunObserver& observer,
                       const DriverStart& start)
    : DriverShell(shell_settings(settings, data, has_critic), observer, start),
      settings_(settings),
      estimator_(make_estimator(settings, has_critic)),
      episodes_(Episodes::under(data.episodes)),
      scheduler_(
          settings, data.train, [this](IssuedGroup& group) { rollouts_.start(roll_out(group)); }, episodes_),
      evaluation_(settings, data.eval, episodes_),
      health_(observer, /*compares_siblings=*/estimator_->min_group_size() > 1,
              /*needs_varied_rewards=*/!settings.distill),
      rollout_metrics_(settings.rollout.samples_per_prompt, scheduler_, episodes_.get(), health_) {
  if (!start.from) return;
  LoopState state = resumed_loop_state(*start.from, settings, scheduler_.prompt_count(), has_critic);
  scheduler_.restore(std::move(state.rollouts));
  health_.restore(state.health);
  resume(std::move(state.shell));
}

}  // namespace troupe
