#include "pipelines/rl/rl_driver.h"

#include <string>
#include <utility>

#include "engines/support/error.h"
#include "pipelines/rl/episodes.h"
#include "pipelines/rl/sample_metrics.h"
#include "pipelines/rl/step_batch.h"

namespace troupe {

RlDriver::RlDriver(const RlSettings& settings, const RunData& data, bool has_critic, RunObserver& observer,
                   const RlStart& start)
    : settings_(settings),
      observer_(&observer),
      has_critic_(has_critic),
      saves_(start.saves),
      prompts_(static_cast<std::int64_t>(data.train->size())),
      algorithm_(settings, has_critic),
      episodes_(Episodes::under(data.episodes)),
      rollouts_(settings, data.train, episodes_),
      evaluation_(settings.eval, settings.seed, data.eval, episodes_),
      rows_(observer),
      health_(observer, algorithm_.compares_siblings()),
      from_(start.from) {
  if (prompts_ == 0) throw InputError("data.train: has no prompts; add some");
  if (from_) take_up(*from_);
}

Task<> RlDriver::run(Roles& roles) {
  all_roles_ = &roles;
  roles_.emplace(roles);
  if (!stop_) loop_.emplace(loop()).start();
  while (phase_ != Phase::ended && !can_stop()) {
    if (suspend_ && !stop_ && is_at_completed_step()) {
      co_await suspend();
    } else {
      co_await may_return_;
    }
  }
  if (phase_ != Phase::ended) co_await stop();
  co_return {};
}

Task<> RlDriver::loop() {
  co_await start();
  while (weights_.version < settings_.steps) {
    co_await between_steps();
    co_await train_step();
  }
  co_await finish();
  enter(Phase::ended);
  may_return_.notify();
  co_return {};
}

Task<> RlDriver::start() {
  const bool resumes = from_.has_value();
  if (resumes) co_await restore_trainers();
  usage_ = co_await roles_->generator_usage();
  weights_ = co_await roles_->snapshot(weights_.version);
  step_time_ = {};
  roles_->publish(weights_);
  rollouts_.issue(*roles_, weights_);
  if (!resumes) {
    evaluate_ = evaluates(0);
    rows_.add_step(0, {}, evaluate_);
  }
  co_return {};
}

Task<> RlDriver::train_step() {
  const std::int64_t step = weights_.version + 1;
  enter(Phase::training);
  TrainedStep trained = co_await algorithm_.train(*roles_, rollouts_, step, may_go_on_);

  // A step that left the policy alone publishes the same tensors under its own number.
  enter(Phase::publishing);
  WeightSnapshot made{.version = step, .tensors = weights_.tensors};
  if (trained.policy_changed) made = co_await roles_->snapshot(step);
  trained.metrics["time/weight_sync"] = phase_time_.seconds();
  if (settings_.rollout.filter_uniform) {
    const FilteredGroups filtered = rollouts_.ledger().filtered(step);
    trained.metrics["groups/filtered"] = static_cast<double>(filtered.count);
    if (filtered.abstained > 0) trained.metrics["groups/filtered_abstained"] = static_cast<double>(filtered.abstained);
    if (const auto reward = filtered.mean_reward()) trained.metrics["groups/filtered_reward"] = *reward;
  }
  std::vector<IssuedGroup> groups = rollouts_.mark_trained(step);
  roles_->publish(made);
  rollouts_.issue(*roles_, made);

  const GeneratorUsage usage = co_await roles_->generator_usage();
  weights_ = std::move(made);
  const Metrics metrics = report(step, std::move(trained), std::move(groups), usage);

  const std::int64_t every = settings_.checkpoint_every;
  const bool is_due = step == settings_.steps || (every > 0 && step % every == 0);
  if (saves_ && is_due) save_as_.emplace();

  enter(Phase::settling);
  co_await rollouts_.settle();
  idle_seconds_ += phase_time_.seconds();
  enter(Phase::between_steps);
  health_.check(step, metrics);
  co_return {};
}

Task<> RlDriver::between_steps() {
  while (true) {
    co_await give_way();
    if (!save_as_.empty() && weights_.version > 0) {
      enter(Phase::saving);
      co_await start_save(*roles_);
      save_seconds_ += phase_time_.seconds();
    } else if (evaluate_) {
      co_await start_evaluation();
    } else if (pause_) {
      enter(Phase::paused);
      roles_->announce("paused");
      co_await ordered_;
    } else {
      co_return {};
    }
  }
}

/// The last checkpoint comes after the last evaluation, so that resuming it has nothing left to do.
Task<> RlDriver::finish() {
  if (evaluate_) {
    co_await give_way();
    co_await start_evaluation();
    co_await *evaluating_;
    co_await give_way();
    if (saves_) save_as_.emplace();
  }
  enter(Phase::ending);
  if (!save_as_.empty() && weights_.version > 0) co_await start_save(*roles_);
  co_await finish_saves();
  co_return {};
}

/// Training waits here for the evaluation before, so at most one old version is ever pinned.
Task<> RlDriver::start_evaluation() {
  enter(Phase::evaluating);
  if (evaluating_) co_await *evaluating_;
  idle_seconds_ += phase_time_.seconds();
  co_await give_way();
  evaluate_ = false;
  evaluated_ = weights_.version;
  rows_.await_evaluation(evaluated_);
  evaluating_.emplace(evaluate()).start();
  // Its KV cache would take the memory that the trainers are about to need.
  if (settings_.shares_device) co_await *evaluating_;

  // The last step is saved in any case.
  if (!settings_.saves_best || !has_unsaved_step() || weights_.version == settings_.steps) co_return {};
  co_await give_way();
  enter(Phase::saving);
  co_await start_save(*roles_, /*only_if_best=*/true);
  save_seconds_ += phase_time_.seconds();
  co_return {};
}

Task<> RlDriver::evaluate() {
  const Version version = weights_.version;
  const Metrics metrics = co_await evaluation_.measure(*roles_, weights_, *observer_);
  observer_->on_evaluation(version, metrics);
  rows_.add_evaluation(version, metrics);
  judged_.notify();
  row_completed_.notify();
  ordered_.notify();
  co_return {};
}

void RlDriver::enter(Phase phase) {
  phase_ = phase;
  phase_time_ = {};
}

Metrics RlDriver::report(std::int64_t step, TrainedStep trained, std::vector<IssuedGroup> groups,
                         const GeneratorUsage& usage) {
  const GeneratorUsage before = std::exchange(usage_, usage);
  const std::vector<TrainedSample> samples = trained_samples(std::move(groups), std::move(trained.trajectories));
  Metrics& metrics = trained.metrics;
  metrics.merge(sample_metrics(samples, step, settings_.rollout.samples_per_prompt));
  metrics["time/step"] = std::exchange(step_time_, {}).seconds();
  metrics["time/trainer_idle"] = trained.idle_seconds + std::exchange(idle_seconds_, 0.0);
  metrics["time/reward_wait"] = rollouts_.take_reward_wait();
  metrics["time/checkpoint"] = std::exchange(save_seconds_, 0.0);
  metrics["time/generator_idle"] = usage.idle_seconds - before.idle_seconds;
  metrics["time/weight_sync"] += usage.install_seconds - before.install_seconds;
  metrics["tokens/sampled"] = static_cast<double>(usage.sampled_tokens - before.sampled_tokens);
  health_.check_failures("responses that could not be scored", rollouts_.take_grader_errors());
  if (episodes_) {
    const Failures restarts = episodes_->take_restarts();
    metrics["episode/restarts"] = static_cast<double>(restarts.count);
    health_.check_failures("episodes that started again after their environment failed", restarts);
  }
  observer_->on_step(step, metrics, samples);
  evaluate_ = evaluate_ || evaluates(step);
  rows_.add_step(step, metrics, evaluate_);
  return std::move(metrics);
}

bool RlDriver::evaluates(Version version) const {
  if (!evaluation_.has_sources()) return false;
  const std::int64_t every = settings_.eval.every;
  return version == 0 || version == settings_.steps || (every > 0 && version % every == 0);
}

}  // namespace troupe
