#include "actors/rl/rl_driver.h"

#include <string>
#include <utility>

#include "engines/support/error.h"

namespace troupe {

RlDriver::RlDriver(const RlSettings& settings, const RunData& data, bool has_critic, RunObserver& observer,
                   const RlStart& /*start*/)
    : settings_(settings),
      observer_(&observer),
      algorithm_(settings, has_critic),
      supply_(settings, data.train),
      evaluation_(settings.eval, settings.seed, data.eval),
      rows_(observer),
      health_(observer, algorithm_.compares_siblings()) {
  if (data.train->size() == 0) throw InputError("data.train: has no prompts; add some");
}

Task<> RlDriver::run(Roles& roles) {
  weights_ = co_await roles.snapshot(0);
  publish(roles, weights_);
  rows_.add_step(0, {}, evaluates(0));

  for (std::int64_t step = 1; step <= settings_.steps; ++step) {
    const Stopwatch waiting;
    co_await start_evaluation_if_due(roles);
    const double waited_seconds = waiting.seconds();

    TrainedStep trained = co_await algorithm_.train(roles, supply_, step);
    trained.idle_seconds += waited_seconds;

    // A step that left the policy alone publishes the same tensors under its own number.
    WeightSnapshot made{.version = step, .tensors = weights_.tensors};
    const Stopwatch copying;
    if (trained.policy_changed) made = co_await roles.snapshot(step);
    trained.metrics["time/weight_sync"] = copying.seconds();
    supply_.mark_trained(step);
    publish(roles, made);

    const GeneratorUsage usage = co_await roles.generator_usage();
    weights_ = std::move(made);
    report(step, std::move(trained), usage);
  }

  co_await start_evaluation_if_due(roles);
  if (evaluating_) co_await *evaluating_;
  co_return {};
}

RoleStatus RlDriver::status() const {
  const LedgerCounts counts = supply_.counts();
  return {.activity = "after step " + std::to_string(weights_.version) + ": " + std::to_string(counts.issued) +
                      " groups with the generator, " + std::to_string(counts.finished) + " with the reward, " +
                      std::to_string(counts.scored) + " scored" +
                      (evaluating_ && !evaluating_->done() ? "; evaluating" : ""),
          .pending = counts.in_flight(),
          .version = weights_.version};
}

bool RlDriver::evaluates(Version version) const {
  if (!evaluation_.has_sources()) return false;
  const std::int64_t every = settings_.eval.every;
  return version == 0 || version == settings_.steps || (every > 0 && version % every == 0);
}

/// Training waits here for the evaluation before, so at most one old version is ever pinned.
Task<> RlDriver::start_evaluation_if_due(Roles& roles) {
  if (!evaluates(weights_.version)) co_return {};
  if (evaluating_) co_await *evaluating_;
  evaluating_.emplace(evaluate(roles)).start();
  co_return {};
}

Task<> RlDriver::evaluate(Roles& roles) {
  const Version version = weights_.version;
  const Metrics metrics = co_await evaluation_.measure(roles, weights_);
  observer_->on_evaluation(version, metrics);
  rows_.add_evaluation(version, metrics);
  co_return {};
}

void RlDriver::publish(Roles& roles, const WeightSnapshot& weights) {
  roles.publish(weights);
  supply_.issue(roles, weights.version);
}

void RlDriver::report(std::int64_t step, TrainedStep trained, const GeneratorUsage& usage) {
  const GeneratorUsage before = std::exchange(usage_, usage);
  Metrics& metrics = trained.metrics;
  metrics["time/step"] = std::exchange(step_time_, {}).seconds();
  metrics["time/trainer_idle"] = trained.idle_seconds;
  metrics["time/generator_idle"] = usage.idle_seconds - before.idle_seconds;
  metrics["time/weight_sync"] += usage.install_seconds - before.install_seconds;
  metrics["tokens/sampled"] = static_cast<double>(usage.sampled_tokens - before.sampled_tokens);
  observer_->on_step(step, metrics, trained.samples);
  rows_.add_step(step, metrics, evaluates(step));
  health_.check(step, metrics);
}

}  // namespace troupe
