#include "pipelines/rl/learner.h"

#include <string>
#include <utility>

#include "engines/algorithms/second_moment.h"
#include "messages/training.h"
#include "pipelines/driver/expert_metrics.h"

namespace troupe {
namespace {

OptimizerSettings scheduled(const TrainerSettings& trainer, std::optional<double> lr, std::int64_t step,
                            std::int64_t steps) {
  OptimizerSettings optimizer = trainer.optimizer;
  optimizer.lr = lr.value_or(optimizer.lr) * trainer.schedule.factor(step, steps);
  return optimizer;
}

void report_policy_totals(Totals totals, Metrics& metrics) {
  const double tokens = totals[total::tokens];
  if (tokens == 0.0) return;
  const auto report_mean = [&](const char* metric, const char* name) {
    if (totals.contains(name)) metrics[metric] = totals[name] / tokens;
  };
  report_experts(totals, metrics);
  report_mean("policy/entropy", total::entropy);
  report_mean("policy/clip_fraction", total::clipped);
  report_mean("policy/kl", total::kl);
  report_mean("distill/kl", total::teacher_kl);
  report_mean("offpolicy/capped_fraction", total::capped);
  report_mean("offpolicy/logprob_gap", total::logprob_gap);
  for (const auto& [name, sum] : totals) {
    if (name.starts_with(total::own_prefix)) metrics[name] = sum / tokens;
  }
  if (totals[total::ratio_squared] > 0.0) {
    metrics["offpolicy/ess"] = totals[total::ratio] * totals[total::ratio] / (tokens * totals[total::ratio_squared]);
  }
}

}  // namespace

Learner::Learner(Roles& roles, Trainer trainer, const RlSettings& settings, std::int64_t step, std::optional<double> lr)
    : roles_(&roles), trainer_(trainer), loss_(settings.algorithm.loss), m2_limit_(settings.algorithm.m2_limit) {
  if (trainer == Trainer::critic) {
    loss_.name = "value";
    optimizer_ = scheduled(settings.critic, lr, step, settings.steps);
  } else {
    const KlSettings& kl = settings.algorithm.kl;
    loss_.kl_coef = kl.place == KlPlace::loss ? kl.coef : 0.0;
    loss_.kl_estimator = kl.estimator.value_or(KlEstimator::k3);
    loss_.teacher_coef = settings.distill ? settings.distill->coef : 0.0;
    // The policy's schedule starts when the policy does, or its warm-up would be over by then.
    const std::int64_t delay = settings.algorithm.critic_only_steps;
    optimizer_ = scheduled(settings.policy, lr, step - delay, settings.steps - delay);
  }
}

Task<> Learner::accumulate(const StepBatch& batch, ResponseRange range, bool last) {
  WeightedBatch weighted = batch.loss_batch(trainer_, range);
  pending_denominator_ += weighted.denominator;
  if (loss_.name == "m2po") {
    const Reply<ForwardResult> forward = roles_->forward(trainer_, {.batch = weighted.batch});
    const ForwardResult policy = co_await forward;
    mark_for_m2po(weighted.batch, policy, m2_limit_);
  }
  AccumulateRequest request{.batch = std::move(weighted.batch), .loss = loss_, .last = last};
  AccumulateResult result = co_await roles_->accumulate(trainer_, std::move(request));
  pending_loss_ += result.totals[total::loss];
  for (const auto& [name, sum] : result.totals) totals_[name] += sum;
  co_return {};
}

Task<> Learner::update() {
  const StepRequest request{.optimizer = optimizer_,
                            .denominator = pending_denominator_ > 0.0 ? pending_denominator_ : 1.0};
  const StepResult result = co_await roles_->step(trainer_, request);
  loss_sum_ += std::exchange(pending_loss_, 0.0) / request.denominator;
  pending_denominator_ = 0.0;
  grad_norm_sum_ += result.grad_norm;
  ++updates_;
  if (!result.applied) ++skipped_;
  co_return {};
}

void Learner::report(Metrics& metrics) const {
  const std::string prefix = trainer_ == Trainer::policy ? "policy/" : "critic/";
  metrics[prefix + "lr"] = optimizer_.lr;
  metrics[prefix + "skipped"] = static_cast<double>(skipped_);
  if (updates_ == 0) return;
  metrics[prefix + "loss"] = loss_sum_ / static_cast<double>(updates_);
  metrics[prefix + "grad_norm"] = grad_norm_sum_ / static_cast<double>(updates_);
  if (trainer_ == Trainer::policy) report_policy_totals(totals_, metrics);
}

}  // namespace troupe
