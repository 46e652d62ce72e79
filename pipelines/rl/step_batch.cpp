#include "pipelines/rl/step_batch.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <string>
#include <utility>

#include "actors/driver.h"
#include "engines/algorithms/reward_shaping.h"

namespace troupe {
namespace {

void check_lengths(const Response& response, const Score& score) {
  const std::size_t length = response.tokens.size();
  if (response.versions.size() != length || response.logprobs.size() != length) {
    throw RoleError(role::generator, "gave a token without its version or its log-probability");
  }
  if (!response.mask.empty() && response.mask.size() != length) {
    throw RoleError(role::generator, "gave a mask that does not line up with the response's tokens");
  }
  if (const std::size_t rewards = score.token_rewards.size(); rewards != 0 && rewards != length) {
    throw RoleError(role::reward,
                    "gave " + std::to_string(rewards) + " token rewards for " + std::to_string(length) + " tokens");
  }
}

Trajectory trajectory_of(const Response& response, const Score& score, double penalty) {
  const std::size_t length = response.tokens.size();
  Trajectory trajectory{.mask = response.mask};
  trajectory.mask.resize(length, 1);
  std::vector<float> earned = score.token_rewards;
  const double at_the_end = (earned.empty() ? score.reward : 0.0) - penalty;
  earned.resize(length);
  if (length > 0) earned.back() += static_cast<float>(at_the_end);
  trajectory.rewards = rewards_on_unmasked(earned, trajectory.mask);
  trajectory.advantages.reserve(length);
  return trajectory;
}

Trajectory left_out(const Response& response) {
  Trajectory trajectory{.mask = response.mask, .advantages = std::vector<float>(response.tokens.size())};
  trajectory.mask.resize(response.tokens.size(), 1);
  return trajectory;
}

/// Abstentions have left too few responses to compare, so none is better than another or than the critic expected.
void give_no_advantage(std::span<Trajectory> group) {
  for (Trajectory& trajectory : group) {
    trajectory.advantages.assign(trajectory.mask.size(), 0.0F);
    trajectory.returns = trajectory.values;
  }
}

Aggregation aggregation_of(const AlgorithmSettings& algorithm, Trainer trainer) {
  if (trainer == Trainer::critic && algorithm.critic_aggregation) return *algorithm.critic_aggregation;
  return algorithm.aggregation.value_or(algorithm.loss.name == "gspo" ? Aggregation::sequence_mean
                                                                      : Aggregation::token_mean);
}

template <class T>
std::vector<T> reordered(std::vector<T> values, std::span<const std::size_t> order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const std::size_t index : order) result.push_back(std::move(values[index]));
  return result;
}

}  // namespace

ResponseRange StepBatch::add(const ScoredGroups& groups) {
  const RolloutSettings& rollout = settings_->rollout;
  items_.reserve(rollout.prompts_per_step * rollout.samples_per_prompt);
  trajectories_.reserve(items_.capacity());
  const std::size_t begin = size();
  for (const IssuedGroup* group : groups) {
    const std::size_t responses = group->work.responses.size();
    if (std::cmp_not_equal(responses, rollout.samples_per_prompt)) {
      throw RoleError(role::generator, "gave a group of " + std::to_string(responses) + " responses");
    }
    for (std::size_t sample = 0; sample < responses; ++sample) {
      if (!group->work.scores[sample].abstains) add_response(*group, sample);
    }
    ++groups_;
  }
  return {.begin = begin, .end = size()};
}

void StepBatch::add_response(const IssuedGroup& group, std::size_t sample) {
  const GroupWork& work = group.work;
  const Response& response = work.responses[sample];
  check_lengths(response, work.scores[sample]);
  check_staleness(response);
  const OverlongSettings& overlong = settings_->algorithm.overlong;
  const double penalty = overlong_penalty(std::ssize(response.tokens), settings_->rollout.max_new_tokens,
                                          overlong.tokens, overlong.factor);
  trajectories_.push_back(trajectory_of(response, work.scores[sample], penalty));
  items_.push_back({.position = group.ticket.position,
                    .prompt = work.episodes.empty() ? &group.prompt.tokens : &work.episodes[sample].prompt_ids,
                    .response = &response,
                    .overlong_penalty = penalty});
}

void StepBatch::check_staleness(const Response& response) const {
  const std::int64_t bound = settings_->rollout.max_staleness;
  for (std::size_t t = 0; t < response.versions.size(); ++t) {
    if (!response.mask.empty() && response.mask[t] == 0) continue;
    if (const std::int64_t staleness = step_ - 1 - response.versions[t]; staleness < 0 || staleness > bound) {
      throw RoleError(role::generator, "gave step " + std::to_string(step_) + " a token of version " +
                                           std::to_string(response.versions[t]) + ", outside the staleness bound of " +
                                           std::to_string(bound));
    }
  }
}

bool StepBatch::is_too_stale(const Response& response, std::size_t token) const {
  const auto& limit = settings_->algorithm.max_token_staleness;
  return limit && step_ - 1 - response.versions[token] > *limit;
}

TrainingBatch StepBatch::forward_batch(Trainer trainer, ResponseRange range) const {
  const double temperature = settings_->rollout.sampling.temperature;
  // The reference is scored as the policy is, over the same kept ids, so that equal weights have no KL.
  const bool is_policy = trainer != Trainer::critic;
  TrainingBatch batch{.temperature = is_policy && temperature > 0.0 ? temperature : 1.0};
  for (std::size_t i = range.begin; i < range.end; ++i) {
    const Item& item = items_[i];
    // An environment may open each episode in its own way.
    if (i == range.begin || item.position != items_[i - 1].position || *item.prompt != batch.groups.back().prompt) {
      batch.groups.push_back({.prompt = *item.prompt});
      batch.groups.back().responses.reserve(settings_->rollout.samples_per_prompt);
    }
    batch.groups.back().responses.push_back(
        {.tokens = item.response->tokens, .kept = is_policy ? item.response->kept : KeptTokens{}});
  }
  return batch;
}

void StepBatch::set_outputs(Trainer trainer, ResponseRange range, ForwardResult result) {
  for (std::size_t i = range.begin; i < range.end; ++i) {
    Item& item = items_[i];
    std::vector<float>& logprobs = trainer == Trainer::reference ? item.reference_logprobs : item.proximal_logprobs;
    (trainer == Trainer::critic ? trajectories_[i].values : logprobs) = std::move(result.outputs.at(i - range.begin));
  }
}

void StepBatch::penalise_kl(ResponseRange range, KlEstimator estimator, double coef) {
  for (std::size_t i = range.begin; i < range.end; ++i) {
    Item& item = items_[i];
    Trajectory& trajectory = trajectories_[i];
    for (std::size_t t = 0; t < trajectory.mask.size(); ++t) {
      if (trajectory.mask[t] == 0) continue;
      const double kl = kl_estimate(estimator, item.proximal_logprobs.at(t) - item.reference_logprobs.at(t));
      trajectory.rewards[t] -= static_cast<float>(coef * kl);
      item.kl += kl;
    }
  }
}

void StepBatch::estimate_advantages(const AdvantageEstimator& estimator, ResponseRange range) {
  for (std::size_t first = range.begin; first < range.end;) {
    std::size_t end = first + 1;
    while (end < range.end && items_[end].position == items_[first].position) ++end;
    const std::span<Trajectory> group = std::span(trajectories_).subspan(first, end - first);
    if (std::ssize(group) < estimator.min_group_size()) {
      give_no_advantage(group);
    } else {
      estimator.estimate(group);
    }
    first = end;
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
  const Aggregation aggregation = aggregation_of(settings_->algorithm, trainer);
  std::size_t index = range.begin;
  for (TrainingGroup& group : weighted.batch.groups) {
    for (TrainingResponse& response : group.responses) {
      const Item& item = items_[index];
      const Trajectory& trajectory = trajectories_[index++];
      LossShare share = loss_share(aggregation, trajectory.mask, settings_->rollout.max_new_tokens);
      response.weights = std::move(share.weights);
      weighted.denominator += share.denominator;
      if (trainer == Trainer::critic) {
        response.columns.emplace(column::old_values, trajectory.values);
        response.columns.emplace(column::returns, trajectory.returns);
        continue;
      }
      // Stale tokens stay in the denominator, so that masking some does not raise the weight of the others.
      for (std::size_t t = 0; t < response.weights.size(); ++t) {
        if (is_too_stale(*item.response, t)) response.weights[t] = 0.0F;
      }
      response.columns.emplace(column::advantages, trajectory.advantages);
      response.columns.emplace(column::sampler_logprobs, item.response->logprobs);
      if (!item.proximal_logprobs.empty()) response.columns[column::proximal_logprobs] = item.proximal_logprobs;
      if (!item.reference_logprobs.empty()) response.columns[column::reference_logprobs] = item.reference_logprobs;
    }
  }
  return weighted;
}

double StepBatch::critic_explained_variance() const {
  return explained_variance(trajectories_);
}

void StepBatch::report(Metrics& metrics) const {
  if (items_.empty()) return;
  double tokens = 0.0;
  double stale_tokens = 0.0;
  double overlong = 0.0;
  double kl = 0.0;
  for (std::size_t i = 0; i < size(); ++i) {
    overlong += items_[i].overlong_penalty;
    kl += items_[i].kl;
    for (std::size_t t = 0; t < trajectories_[i].mask.size(); ++t) {
      if (trajectories_[i].mask[t] == 0) continue;
      ++tokens;
      if (is_too_stale(*items_[i].response, t)) ++stale_tokens;
    }
  }
  tokens = std::max(tokens, 1.0);
  const auto responses = static_cast<double>(size());
  const AlgorithmSettings& algorithm = settings_->algorithm;
  if (algorithm.max_token_staleness) metrics["offpolicy/stale_fraction"] = stale_tokens / tokens;
  if (algorithm.overlong.tokens > 0) metrics["penalty/overlong"] = overlong / responses;
  if (algorithm.kl.place == KlPlace::reward && !items_.front().reference_logprobs.empty()) {
    metrics["policy/kl"] = kl / tokens;
    metrics["penalty/kl"] = algorithm.kl.coef * kl / responses;
  }
}

std::vector<TrainedSample> trained_samples(std::vector<IssuedGroup> groups, std::vector<Trajectory> trajectories) {
  std::vector<TrainedSample> samples;
  samples.reserve(trajectories.size());
  std::size_t next = 0;
  for (auto& [ticket, prompt, work] : groups) {
    // A prompt's row is never before its index, which stands in for it where a source has no file.
    const std::int64_t row = std::max(static_cast<std::int64_t>(prompt.row), ticket.group.row);
    for (std::size_t i = 0; i < work.responses.size(); ++i) {
      Trajectory trajectory =
          work.scores[i].abstains ? left_out(work.responses[i]) : std::move(trajectories.at(next++));
      samples.push_back({.epoch = ticket.group.epoch,
                         .row = row,
                         .sample = static_cast<std::int64_t>(i),
                         .prompt = work.episodes.empty() ? prompt.text : work.episodes[i].prompt,
                         .label = prompt.label,
                         .prompt_ids = work.episodes.empty() ? prompt.tokens : work.episodes[i].prompt_ids,
                         .response = std::move(work.responses[i]),
                         .score = std::move(work.scores[i]),
                         .advantages = std::move(trajectory.advantages),
                         .mask = std::move(trajectory.mask)});
    }
  }
  return samples;
}

}  // namespace troupe
