#include "pipelines/rl/algorithm.h"

#include <algorithm>
#include <string>
#include <tuple>
#include <utility>

#include "engines/algorithms/loss_registry.h"
#include "engines/support/error.h"
#include "engines/support/stopwatch.h"
#include "pipelines/rl/learner.h"
#include "pipelines/rl/step_batch.h"

namespace troupe {
namespace {

void require_at_least(const char* key, std::int64_t value, std::int64_t least) {
  if (value < least) throw InputError(std::string(key) + ": must be at least " + std::to_string(least));
}

void check_settings(const RlSettings& settings, const AdvantageEstimator& estimator, bool has_critic) {
  const RolloutSettings& rollout = settings.rollout;
  const AlgorithmSettings& algorithm = settings.algorithm;
  require_at_least("run.steps", settings.steps, 0);
  require_at_least("rollout.prompts_per_step", rollout.prompts_per_step, 1);
  require_at_least("rollout.samples_per_prompt", rollout.samples_per_prompt, estimator.min_group_size());
  require_at_least("rollout.max_staleness", rollout.max_staleness, 0);
  require_at_least("algorithm.minibatches", algorithm.minibatches, 1);
  require_at_least("algorithm.epochs", algorithm.epochs, 1);
  require_at_least("algorithm.critic_only_steps", algorithm.critic_only_steps, 0);
  if (algorithm.minibatches > rollout.prompts_per_step * rollout.samples_per_prompt) {
    throw InputError("algorithm.minibatches: is more than the responses of a step; lower it");
  }
  if (estimator.needs_values() != has_critic) {
    throw InputError("algorithm.advantage: '" + algorithm.advantage.name +
                     (has_critic ? "' uses no critic; leave it out" : "' needs a critic; add one"));
  }
  if (algorithm.critic_only_steps > 0 && !has_critic) {
    throw InputError("algorithm.critic_only_steps: there is no critic; set it to 0, or use the advantage 'gae'");
  }
  std::ignore = losses().make(algorithm.loss.name, algorithm.loss);
}

/// Has several trainers do `work` at the same time.
template <class Worker, class Work>
Task<> together(std::vector<Worker>& workers, Work work) {
  std::vector<Task<>> tasks;
  tasks.reserve(workers.size());
  for (Worker& worker : workers) tasks.emplace_back(work(worker)).start();
  for (Task<>& task : tasks) co_await task;
  co_return {};
}

Task<> read_outputs(Roles& roles, Trainer trainer, StepBatch& batch, ResponseRange range) {
  ForwardResult result = co_await roles.forward(trainer, batch.forward_batch(trainer, range));
  batch.set_outputs(trainer, range, std::move(result));
  co_return {};
}

Task<> run_epochs(Learner& learner, const StepBatch& batch, const AlgorithmSettings& settings) {
  const std::size_t parts = std::min(static_cast<std::size_t>(settings.minibatches), batch.size());
  for (std::int64_t epoch = 0; epoch < settings.epochs; ++epoch) {
    for (std::size_t part = 0; part < parts; ++part) {
      const ResponseRange range{.begin = part * batch.size() / parts, .end = (part + 1) * batch.size() / parts};
      co_await learner.accumulate(batch, range, /*last=*/true);
      co_await learner.update();
    }
  }
  co_return {};
}

}  // namespace

Algorithm::Algorithm(RlSettings settings, bool has_critic)
    : settings_(std::move(settings)),
      estimator_(advantage_estimators().make(settings_.algorithm.advantage.name, settings_.algorithm.advantage)) {
  check_settings(settings_, *estimator_, has_critic);
}

Task<TrainedStep> Algorithm::train(Roles& roles, RolloutScheduler& rollouts, std::int64_t step, Gate& may_update) {
  const AlgorithmSettings& algorithm = settings_.algorithm;
  const bool whitens = algorithm.whiten.value_or(estimator_->whitens_by_default());
  const bool updates_once = algorithm.minibatches == 1 && algorithm.epochs == 1;
  const bool streams = updates_once && !whitens;

  // Until the policy is trained it equals the reference, so there is no KL to measure.
  const bool has_critic = estimator_->needs_values();
  const bool trains_policy = step > algorithm.critic_only_steps;
  const bool uses_reference = trains_policy && algorithm.kl.coef > 0.0;
  const bool penalises_reward = uses_reference && algorithm.kl.place == KlPlace::reward;

  std::vector<Learner> learners;
  if (has_critic) learners.emplace_back(roles, Trainer::critic, settings_, step);
  if (trains_policy) learners.emplace_back(roles, Trainer::policy, settings_, step);

  // With one update, the policy being trained is the proximal one, and its loss needs no pass before it.
  std::vector<Trainer> forwarding;
  if (has_critic) forwarding.push_back(Trainer::critic);
  if (penalises_reward || (trains_policy && !updates_once)) forwarding.push_back(Trainer::policy);
  if (uses_reference) forwarding.push_back(Trainer::reference);

  TrainedStep trained;
  StepBatch batch(settings_, step);
  while (!batch.is_whole()) {
    const Stopwatch waiting;
    ResponseRange arrived = batch.add(co_await rollouts.take(step));
    while (settings_.shares_device && !batch.is_whole()) {
      arrived.end = batch.add(co_await rollouts.take(step)).end;
    }
    trained.idle_seconds += waiting.seconds();
    if (arrived.begin == arrived.end) continue;
    co_await together(forwarding, [&](Trainer trainer) { return read_outputs(roles, trainer, batch, arrived); });
    if (penalises_reward) {
      batch.penalise_kl(arrived, algorithm.kl.estimator.value_or(KlEstimator::k1), algorithm.kl.coef);
    }
    batch.estimate_advantages(*estimator_, arrived);
    if (streams) {
      co_await together(learners,
                        [&](Learner& learner) { return learner.accumulate(batch, arrived, batch.is_whole()); });
    }
  }
  batch.sort();
  if (whitens) batch.whiten();
  co_await may_update;
  updating_ = true;
  // With nothing to learn from, an update would still move the weights by their momentum and decay.
  if (batch.size() > 0) {
    co_await together(
        learners, [&](Learner& learner) { return streams ? learner.update() : run_epochs(learner, batch, algorithm); });
    if (has_critic) trained.metrics["critic/explained_variance"] = batch.critic_explained_variance();
  }

  batch.report(trained.metrics);
  trained.trajectories = std::move(batch).take_trajectories();
  for (const Learner& learner : learners) learner.report(trained.metrics);
  trained.policy_changed = trains_policy && learners.back().changed_weights();
  updating_ = false;
  co_return trained;
}

}  // namespace troupe
