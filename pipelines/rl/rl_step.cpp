#include "pipelines/rl/rl_step.h"

#include <algorithm>
#include <string>
#include <tuple>
#include <utility>

#include "engines/algorithms/loss_registry.h"
#include "engines/support/error.h"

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
  require_at_least("rollout.samples_per_prompt", rollout.samples_per_prompt,
                   settings.learns_from_reward() ? estimator.min_group_size() : 1);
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
  const Reply<ForwardResult> forward = roles.forward(trainer, {.batch = batch.forward_batch(trainer, range)});
  const ForwardResult result = co_await forward;
  batch.set_outputs(trainer, range, result);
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

std::shared_ptr<const AdvantageEstimator> make_estimator(const RlSettings& settings, bool has_critic) {
  const AdvantageSettings& advantage = settings.algorithm.advantage;
  std::shared_ptr<const AdvantageEstimator> estimator = advantage_estimators().make(advantage.name, advantage);
  check_settings(settings, *estimator, has_critic);
  return estimator;
}

RlStep::RlStep(Roles& roles, const RlSettings& settings, const AdvantageEstimator& estimator, std::int64_t step,
               std::optional<double> policy_lr)
    : roles_(&roles),
      algorithm_(&settings.algorithm),
      estimator_(&estimator),
      whitens_(settings.learns_from_reward() && algorithm_->whiten.value_or(estimator.whitens_by_default())),
      updates_once_(algorithm_->minibatches == 1 && algorithm_->epochs == 1),
      trains_policy_(step > algorithm_->critic_only_steps),
      batch_(settings, step) {
  if (estimator.needs_values()) {
    learners_.emplace_back(roles, Trainer::critic, settings, step);
    forwarding_.push_back(Trainer::critic);
  }
  // Until the policy is trained it equals the reference, so there is no KL to measure either.
  if (!trains_policy_) return;
  learners_.emplace_back(roles, Trainer::policy, settings, step, policy_lr);
  const bool uses_reference = algorithm_->kl.coef > 0.0;
  penalises_reward_ = uses_reference && algorithm_->kl.place == KlPlace::reward;
  // With one update, the policy being trained is the proximal one, and its loss needs no pass before it.
  const bool has_proximal = !updates_once_ && !weighs_by_sampler(algorithm_->loss.name);
  if (penalises_reward_ || has_proximal) forwarding_.push_back(Trainer::policy);
  if (uses_reference) forwarding_.push_back(Trainer::reference);
}

Task<> RlStep::compute_advantages(ResponseRange range) {
  co_await together(forwarding_, [&](Trainer trainer) { return read_outputs(*roles_, trainer, batch_, range); });
  if (penalises_reward_) {
    batch_.penalise_kl(range, algorithm_->kl.estimator.value_or(KlEstimator::k1), algorithm_->kl.coef);
  }
  batch_.estimate_advantages(*estimator_, range);
  co_return {};
}

Task<> RlStep::accumulate(ResponseRange range) {
  co_await together(learners_, [&](Learner& learner) { return learner.accumulate(batch_, range, batch_.is_whole()); });
  co_return {};
}

Task<> RlStep::update() {
  batch_.sort();
  if (whitens_) batch_.whiten();
  // With nothing to learn from, an update would still move the weights by their momentum and decay.
  if (batch_.size() == 0) co_return {};
  co_await together(learners_, [&](Learner& learner) {
    return streams() ? learner.update() : run_epochs(learner, batch_, *algorithm_);
  });
  co_return {};
}

std::vector<TrainedSample> RlStep::finish(Metrics& metrics) && {
  if (estimator_->needs_values() && batch_.size() > 0) {
    metrics["critic/explained_variance"] = batch_.critic_explained_variance();
  }
  batch_.report(metrics);
  for (const Learner& learner : learners_) learner.report(metrics);
  return std::move(batch_).take_samples();
}

}  // namespace troupe
