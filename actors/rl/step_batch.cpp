#include "actors/rl/step_batch.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <string>
#include <utility>

#include "actors/driver/driver.h"

namespace troupe {
namespace {

Trajectory trajectory_of(const TrainedSample& sample) {
  const std::size_t length = sample.response.tokens.size();
  Trajectory trajectory{.mask = std::vector<std::uint8_t>(length, 1), .rewards = std::vector<float>(length)};
  if (length > 0) trajectory.rewards.back() = static_cast<float>(sample.score.reward);
  return trajectory;
}

template <class T>
std::vector<T> reordered(std::vector<T> values, std::span<const std::size_t> order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const std::size_t index : order) result.push_back(std::move(values[index]));
  return result;
}

}  // namespace

ResponseRange StepBatch::add(std::vector<ScoredGroup> groups) {
  const std::size_t begin = size();
  for (auto& [ticket, rollout] : groups) {
    if (std::cmp_not_equal(rollout.responses.size(), settings_->rollout.samples_per_prompt)) {
      throw RoleError(role::generator, "gave a group of " + std::to_string(rollout.responses.size()) + " responses");
    }
    for (std::size_t i = 0; i < rollout.responses.size(); ++i) {
      check_tokens(rollout.responses[i]);
      items_.push_back({.position = ticket.position,
                        .sample = {.epoch = ticket.group.epoch,
                                   .row = ticket.group.row,
                                   .sample = static_cast<std::int64_t>(i),
                                   .prompt = rollout.prompt.text,
                                   .label = rollout.prompt.label,
                                   .prompt_ids = rollout.prompt.tokens,
                                   .response = std::move(rollout.responses[i]),
                                   .score = std::move(rollout.scores[i])}});
      trajectories_.push_back(trajectory_of(items_.back().sample));
    }
  }
  return {.begin = begin, .end = size()};
}

void StepBatch::check_tokens(const Response& response) const {
  if (response.versions.size() != response.tokens.size() || response.logprobs.size() != response.tokens.size()) {
    throw RoleError(role::generator, "gave a token without its version or its log-probability");
  }
  const std::int64_t bound = settings_->rollout.max_staleness;
  for (const Version version : response.versions) {
    if (const std::int64_t staleness = step_ - 1 - version; staleness < 0 || staleness > bound) {
      throw RoleError(role::generator, "gave step " + std::to_string(step_) + " a token of version " +
                                           std::to_string(version) + ", outside the staleness bound of " +
                                           std::to_string(bound));
    }
  }
}

TrainingBatch StepBatch::forward_batch(Trainer trainer, ResponseRange range) const {
  const double temperature = settings_->rollout.sampling.temperature;
  const bool is_policy = trainer == Trainer::policy;
  TrainingBatch batch{.temperature = is_policy && temperature > 0.0 ? temperature : 1.0};
  for (std::size_t i = range.begin; i < range.end; ++i) {
    const TrainedSample& sample = items_[i].sample;
    if (i == range.begin || sample.sample == 0) batch.groups.push_back({.prompt = sample.prompt_ids});
    batch.groups.back().responses.push_back(
        {.tokens = sample.response.tokens, .kept = is_policy ? sample.response.kept : KeptTokens{}});
  }
  return batch;
}

void StepBatch::set_outputs(Trainer trainer, ResponseRange range, ForwardResult result) {
  for (std::size_t i = range.begin; i < range.end; ++i) {
    std::vector<float>& outputs = trainer == Trainer::policy ? items_[i].proximal_logprobs : trajectories_[i].values;
    outputs = std::move(result.outputs.at(i - range.begin));
  }
}

void StepBatch::estimate_advantages(const AdvantageEstimator& estimator, ResponseRange range) {
  const auto group_size = static_cast<std::size_t>(settings_->rollout.samples_per_prompt);
  for (std::size_t first = range.begin; first < range.end; first += group_size) {
    estimator.estimate(std::span(trajectories_).subspan(first, group_size));
  }
}

void StepBatch::whiten() {
  whiten_advantages(trajectories_);
}

void StepBatch::sort() {
  std::vector<std::size_t> order(size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [this](std::size_t index) { return items_[index].position; });
  items_ = reordered(std::move(items_), order);
  trajectories_ = reordered(std::move(trajectories_), order);
}

WeightedBatch StepBatch::loss_batch(Trainer trainer, ResponseRange range) const {
  WeightedBatch weighted{.batch = forward_batch(trainer, range)};
  std::size_t index = range.begin;
  for (TrainingGroup& group : weighted.batch.groups) {
    for (TrainingResponse& response : group.responses) {
      const Item& item = items_[index];
      const Trajectory& trajectory = trajectories_[index++];
      LossShare share = loss_share(settings_->algorithm.aggregation.value_or(Aggregation::token_mean), trajectory.mask,
                                   settings_->rollout.max_new_tokens);
      response.weights = std::move(share.weights);
      weighted.denominator += share.denominator;
      if (trainer == Trainer::critic) {
        response.columns = {{column::old_values, trajectory.values}, {column::returns, trajectory.returns}};
        continue;
      }
      response.columns = {{column::advantages, trajectory.advantages},
                          {column::sampler_logprobs, item.sample.response.logprobs}};
      if (!item.proximal_logprobs.empty()) response.columns[column::proximal_logprobs] = item.proximal_logprobs;
    }
  }
  return weighted;
}

double StepBatch::critic_explained_variance() const {
  return explained_variance(trajectories_);
}

std::vector<TrainedSample> StepBatch::take_samples() && {
  std::vector<TrainedSample> samples;
  samples.reserve(size());
  for (std::size_t i = 0; i < size(); ++i) {
    TrainedSample& sample = samples.emplace_back(std::move(items_[i].sample));
    sample.advantages = std::move(trajectories_[i].advantages);
    sample.mask = std::move(trajectories_[i].mask);
  }
  return samples;
}

}  // namespace troupe
