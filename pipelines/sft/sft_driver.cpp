#include "pipelines/sft/sft_driver.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "engines/data/examples.h"
#include "pipelines/driver/saving.h"
#include "pipelines/rl/health.h"

namespace troupe {
namespace {

using Json = nlohmann::json;

bool is_due(std::int64_t step, std::int64_t every, std::int64_t last) {
  return step == last || (every > 0 && step % every == 0);
}

}  // namespace

SftDriver::SftDriver(const SftSettings& settings, SftData data, RunObserver& observer, bool saves,
                     std::optional<Checkpoint> from)
    : settings_(settings), data_(std::move(data)), observer_(&observer), saves_(saves), evaluate_(!data_.eval.empty()) {
  if (!from) return;
  const Json state = Json::parse(from->loop);
  restored_ = std::move(from->policy);
  weights_.version = from->step;
  evaluate_ = evaluate_ && state.at("evaluation_pending").get<bool>();
  state.at("skipped_streak").get_to(skipped_streak_);
  if (state.contains("steered_lr")) steered_lr_ = state.at("steered_lr").get<double>();
}

Task<> SftDriver::run(Roles& roles) {
  if (restored_) co_await roles.restore(Trainer::policy, *std::exchange(restored_, std::nullopt));
  weights_ = co_await roles.snapshot(weights_.version);
  step_time_ = {};
  co_await between_steps(roles);
  while (!stop_ && weights_.version < settings_.steps) {
    co_await train_step(roles);
    co_await between_steps(roles);
  }
  enter(Phase::ending);
  if (saving_) co_await *saving_;
  co_return {};
}

Task<> SftDriver::train_step(Roles& roles) {
  const std::int64_t step = weights_.version + 1;
  enter(Phase::training);
  ExampleBatch batch = next_batch_ ? std::move(*next_batch_) : batch_of_step(*data_.train, settings_, step);
  const auto tokens = static_cast<double>(batch.learnt_tokens);
  StepRequest update{.optimizer = settings_.policy.optimizer, .denominator = tokens};
  update.optimizer.lr =
      steered_lr_.value_or(update.optimizer.lr) * settings_.policy.schedule.factor(step, settings_.steps);

  const Reply<AccumulateResult> accumulating = roles.accumulate(
      Trainer::policy, {.batch = std::move(batch.batch), .loss = {.name = "cross_entropy"}, .last = true});
  next_batch_ = batch_of_step(*data_.train, settings_, step + 1);  // While the trainer computes.
  AccumulateResult sums = co_await accumulating;
  const StepResult result = co_await roles.step(Trainer::policy, update);
  weights_ = co_await roles.snapshot(step);
  // No generator listens, but a cluster's supervisor counts each version as progress.
  roles.publish(weights_);

  row_ = {{"data/epoch", static_cast<double>(batch.epoch)},
          {"tokens/trained", tokens},
          {"tokens/total", static_cast<double>(batch.tokens)},
          {"policy/loss", sums.totals[total::loss] / tokens},
          {"policy/entropy", sums.totals[total::entropy] / tokens},
          {"policy/grad_norm", result.grad_norm},
          {"policy/lr", update.optimizer.lr},
          {"policy/skipped", result.applied ? 0.0 : 1.0},
          {"time/step", std::exchange(step_time_, {}).seconds()},
          {"time/checkpoint", std::exchange(save_seconds_, 0.0)}};
  observer_->on_step(step, row_, {});
  check_update(result.applied);
  unsaved_ = true;
  evaluate_ = evaluate_ || (!data_.eval.empty() && is_due(step, settings_.eval_every, settings_.steps));
  if (saves_ && is_due(step, settings_.checkpoint_every, settings_.steps)) save_as_.emplace();
  co_return {};
}

void SftDriver::check_update(bool applied) {
  skipped_streak_ = applied ? 0 : skipped_streak_ + 1;
  if (skipped_streak_ >= Health::max_skipped_streak) {
    observer_->on_row(weights_.version, row_);
    throw RoleError(
        role::policy,
        fmt::format("the loss or the gradient was not finite in {} steps in a row; lower policy.lr", skipped_streak_));
  }
  if (applied) return;
  observer_->on_warning(fmt::format("step {}: the policy's loss or gradient was not finite, so the update was skipped",
                                    weights_.version));
}

Task<> SftDriver::between_steps(Roles& roles) {
  while (true) {
    const bool ends = stop_ || weights_.version == settings_.steps;
    if (suspend_ && !stop_ && row_.empty()) {
      co_await suspend(roles);
    } else if (evaluate_ && !stop_ && !suspend_) {
      co_await evaluate(roles);
    } else if (!row_.empty()) {
      observer_->on_row(weights_.version, std::exchange(row_, {}));
    } else if (saves_ && weights_.version > 0 && (!save_as_.empty() || (ends && unsaved_))) {
      co_await start_save(roles);
    } else if (std::exchange(offer_best_, false)) {
      co_await start_save(roles, /*only_if_best=*/true);
    } else if (pause_ && !ends) {
      enter(Phase::paused);
      roles.announce("paused");
      co_await ordered_;
    } else {
      co_return {};
    }
  }
}

/// A stop or a suspension leaves it pending, and the step's row is completed when the run goes on.
Task<> SftDriver::evaluate(Roles& roles) {
  Metrics metrics;
  LossSum all;
  const auto report = [&metrics](const std::string& prefix, LossSum sum) {
    metrics[prefix + "loss"] = sum.loss / sum.tokens;
    metrics[prefix + "tokens"] = sum.tokens;
  };
  for (const EvalExamples& source : data_.eval) {
    const LossSum sum = co_await sum_loss(roles, *source.examples);
    if (stop_ || suspend_) co_return {};
    if (data_.eval.size() > 1) report("eval/" + source.name + "/", sum);
    all = {.loss = all.loss + sum.loss, .tokens = all.tokens + sum.tokens};
  }
  report("eval/", all);
  observer_->on_evaluation(weights_.version, metrics);
  row_.merge(metrics);
  offer_best_ = saves_ && settings_.saves_best && weights_.version > 0;
  evaluate_ = false;
  evaluated_ = weights_.version;
  unsaved_ = true;
  co_return {};
}

Task<SftDriver::LossSum> SftDriver::sum_loss(Roles& roles, const ExampleSource& examples) {
  LossSum sum;
  const auto all = static_cast<std::int64_t>(examples.size());
  const std::int64_t size = std::min(all, settings_.eval_max_rows.value_or(all));
  for (std::int64_t first = 0; first < size && !stop_ && !suspend_; first += settings_.batch_size) {
    enter(Phase::evaluating);
    ExampleBatch part;
    for (std::int64_t index = first; index < std::min(size, first + settings_.batch_size); ++index) {
      part.add(examples, index);
    }
    const ForwardResult result = co_await roles.forward(Trainer::policy, part.batch);
    for (std::size_t index = 0; index < part.batch.groups.size(); ++index) {
      const std::vector<float>& weights = part.batch.groups[index].responses.front().weights;
      for (std::size_t token = 0; token < weights.size(); ++token) {
        if (weights[token] != 0) sum.loss -= result.outputs.at(index).at(token);
      }
    }
    sum.tokens += static_cast<double>(part.learnt_tokens);
  }
  co_return sum;
}

/// Waits for the save before and for the trainer's copy. The rest goes on in the background.
Task<> SftDriver::start_save(Roles& roles, bool only_if_best) {
  enter(Phase::saving);
  if (saving_) co_await *std::exchange(saving_, std::nullopt);
  TrainerState policy = co_await roles.state(Trainer::policy);
  Json state = {{"evaluation_pending", evaluate_}, {"skipped_streak", skipped_streak_}};
  if (steered_lr_) state["steered_lr"] = *steered_lr_;
  Checkpoint checkpoint{.step = weights_.version,
                        .policy = with_finite_weights(std::move(policy), role::policy),
                        .loop = state.dump(2) + "\n",
                        .only_if_best = only_if_best};
  std::set<std::string> names;
  if (!only_if_best) names.swap(save_as_);
  names.erase("");
  if (names.empty()) names.emplace();
  for (const std::string& name : names) {
    checkpoint.name = name;
    saving_ = roles.save(checkpoint);
  }
  unsaved_ = unsaved_ && only_if_best;
  offer_best_ = false;
  save_seconds_ += phase_time_.seconds();
  co_return {};
}

/// Saves and waits, so that the process can be suspended, or killed, at no loss.
Task<> SftDriver::suspend(Roles& roles) {
  if (saves_ && unsaved_ && weights_.version > 0) co_await start_save(roles);
  if (saving_) co_await *std::exchange(saving_, std::nullopt);
  enter(Phase::paused);
  if (suspend_ && !stop_) roles.announce("suspended");
  while (suspend_ && !stop_) co_await ordered_;
  if (!stop_) roles.announce("running");
  co_return {};
}

void SftDriver::enter(Phase phase) {
  phase_ = phase;
  phase_time_ = {};
}

}  // namespace troupe
