#include "pipelines/rl/step_batch.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <string>
#include <utility>

#include "actors/runtime/role_error.h"
#include "engines/algorithms/reward_shaping.h"
#include "pipelines/rl/loss_inputs.h"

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

std::vector<float> token_rewards(const TrainedSample& sample) {
  std::vector<float> earned = sample.score.token_rewards;
  const double at_the_end = (earned.empty() ? sample.score.reward : 0.0) - sample.overlong_penalty;
  earned.resize(sample.mask.size());
  if (!earned.empty()) earned.back() += static_cast<float>(at_the_end);
  return rewards_on_unmasked(earned, sample.mask);
}

/// Lends the samples' per-token lists to `use`, in the form that advantage estimators take. Nothing is copied.
template <class Use>
void as_trajectories(std::span<TrainedSample> samples, const Use& use) {
  std::vector<Trajectory> trajectories(samples.size());
  const auto swap_lists = [&] {
    for (std::size_t i = 0; i < samples.size(); ++i) {
      trajectories[i].mask.swap(samples[i].mask);
      trajectories[i].rewards.swap(samples[i].rewards);
      trajectories[i].values.swap(samples[i].values);
      trajectories[i].advantages.swap(samples[i].advantages);
      trajectories[i].returns.swap(samples[i].returns);
    }
  };
  swap_lists();
  use(std::span(trajectories));
  swap_lists();
}

/// With too few rewards to compare, no response is better than another or than the critic expected.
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

/// What counts towards `max_new_tokens`. An agent's calls at the same time may together pass it.
std::int64_t limited_length(const TrainedSample& sample, std::int64_t limit) {
  if (sample.branches.empty()) return std::ssize(sample.response.tokens);
  return std::min<std::int64_t>(limit, std::ranges::count(sample.mask, 1));
}

void sort_by_group(std::vector<TrainedSample>& samples) {
  const auto place = [](const TrainedSample& sample) { return std::pair(sample.group, sample.sample); };
  if (!std::ranges::is_sorted(samples, {}, place)) std::ranges::sort(samples, {}, place);
}

}  // namespace

ResponseRange StepBatch::add(const ScoredGroups& groups) {
  const RolloutSettings& rollout = settings_->rollout;
  samples_.reserve(rollout.prompts_per_step * rollout.samples_per_prompt);
  const std::size_t begin = size();
  for (const IssuedGroup* group : groups) {
    const std::size_t responses = group->rollout.responses.size();
    if (std::cmp_not_equal(responses, rollout.samples_per_prompt)) {
      throw RoleError(role::generator, "gave a group of " + std::to_string(responses) + " responses");
    }
    for (TrainedSample& sample :
         samples_of(group->prompt, group->ticket.group.row, group->rollout, settings_->rewards(group->prompt.source))) {
      sample.epoch = group->ticket.group.epoch;
      sample.group = group->ticket.position;
      add_sample(std::move(sample));
    }
    ++groups_;
  }
  return {.begin = begin, .end = size()};
}

void StepBatch::add_sample(TrainedSample sample) {
  if (sample.score.abstains) {
    sample.advantages.resize(sample.mask.size());
    abstained_.push_back(std::move(sample));
    return;
  }
  check_lengths(sample.response, sample.score);
  check_staleness(sample.response);
  const OverlongSettings& overlong = settings_->algorithm.overlong;
  const std::int64_t limit = settings_->rollout.max_new_tokens;
  sample.overlong_penalty = overlong_penalty(limited_length(sample, limit), limit, overlong.tokens, overlong.factor);
  sample.rewards = token_rewards(sample);
  samples_.push_back(std::move(sample));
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
  // The reference and the critic have routers of their own.
  const bool replays = trainer == Trainer::policy && settings_->algorithm.routing_replay.value_or(true);
  const std::span<const TrainedSample> samples = in(range);
  const std::vector<SamplePart> parts = parts_of(samples);
  TrainingBatch batch = sequences_of(
      samples, parts, {.temperature = is_policy ? temperature : 1.0, .kept = is_policy, .routing = replays});
  if (trainer != Trainer::policy) return batch;
  auto part = parts.begin();
  for (TrainingGroup& group : batch.groups) {
    for (TrainingResponse& response : group.responses) {
      response.candidates = candidates_of(samples[part->sample], *part, *settings_);
      ++part;
    }
  }
  return batch;
}

void StepBatch::set_outputs(Trainer trainer, ResponseRange range, const ForwardResult& result) {
  std::size_t index = 0;
  for (const SamplePart& part : parts_of(in(range))) {
    TrainedSample& sample = samples_[range.begin + part.sample];
    std::vector<float>& logprobs = trainer == Trainer::reference ? sample.reference_logprobs : sample.proximal_logprobs;
    std::vector<float>& outputs = trainer == Trainer::critic ? sample.values : logprobs;
    const std::vector<float>& given = result.outputs.at(index++);
    if (given.size() != part.size) {
      throw RoleError(trainer == Trainer::critic ? role::critic : role::policy,
                      "gave outputs that do not fit the tokens");
    }
    outputs.resize(sample.response.tokens.size());
    std::ranges::copy(given, std::span(outputs).subspan(part.first).begin());
    if (result.candidates.empty()) continue;
    const std::vector<float>& of_candidates = result.candidates.at(index - 1);
    const std::size_t width = of_candidates.size() / part.size;
    sample.proximal_candidates.resize(outputs.size() * width);
    std::ranges::copy(of_candidates, std::span(sample.proximal_candidates).subspan(part.first * width).begin());
  }
}

void StepBatch::penalise_kl(ResponseRange range, KlEstimator estimator, double coef) {
  for (std::size_t i = range.begin; i < range.end; ++i) {
    TrainedSample& sample = samples_[i];
    for (std::size_t t = 0; t < sample.mask.size(); ++t) {
      if (sample.mask[t] == 0) continue;
      const double kl = kl_estimate(estimator, sample.proximal_logprobs.at(t) - sample.reference_logprobs.at(t));
      sample.rewards[t] -= static_cast<float>(coef * kl);
      sample.kl += kl;
    }
  }
}

void StepBatch::estimate_advantages(const AdvantageEstimator& estimator, ResponseRange range) {
  for (std::size_t first = range.begin; first < range.end;) {
    std::size_t end = first + 1;
    while (end < range.end && samples_[end].group == samples_[first].group) ++end;
    as_trajectories(std::span(samples_).subspan(first, end - first), [&](std::span<Trajectory> group) {
      const bool estimates = settings_->learns_from_reward() && std::ssize(group) >= estimator.min_group_size();
      estimates ? estimator.estimate(group) : give_no_advantage(group);
    });
    first = end;
  }
}

void StepBatch::whiten() {
  as_trajectories(samples_, whiten_advantages);
}

void StepBatch::sort() {
  sort_by_group(samples_);
}

WeightedBatch StepBatch::loss_batch(Trainer trainer, ResponseRange range) const {
  WeightedBatch weighted{.batch = forward_batch(trainer, range)};
  const Aggregation aggregation = aggregation_of(settings_->algorithm, trainer);
  const std::span<const TrainedSample> samples = in(range);
  // An episode is weighed as one response, however many branches it has.
  std::vector<std::vector<float>> weights;
  weights.reserve(samples.size());
  for (const TrainedSample& sample : samples) {
    const bool is_left_out =
        trainer != Trainer::critic && settings_->algorithm.mask_truncated && sample.response.finish == Finish::length;
    LossWeights share =
        loss_weights(aggregation, is_left_out ? std::vector<std::uint8_t>(sample.mask.size()) : sample.mask,
                     settings_->rollout.max_new_tokens);
    weighted.denominator += share.denominator;
    // Stale tokens stay in the denominator, so that masking some does not raise the weight of the others.
    for (std::size_t t = 0; trainer != Trainer::critic && t < share.weights.size(); ++t) {
      if (is_too_stale(sample.response, t)) share.weights[t] = 0.0F;
    }
    weights.push_back(std::move(share.weights));
  }
  const std::vector<SamplePart> parts = parts_of(samples);
  auto part = parts.begin();
  for (TrainingGroup& group : weighted.batch.groups) {
    for (TrainingResponse& response : group.responses) {
      response.weights = part->of(weights[part->sample]);
      response.columns = loss_columns(trainer, samples[part->sample], *part, *settings_);
      ++part;
    }
  }
  return weighted;
}

double StepBatch::critic_explained_variance() {
  double share = 0.0;
  as_trajectories(samples_, [&](std::span<Trajectory> all) { share = explained_variance(all); });
  return share;
}

void StepBatch::report(Metrics& metrics) const {
  if (samples_.empty()) return;
  double tokens = 0.0;
  double stale_tokens = 0.0;
  double truncated_tokens = 0.0;
  double overlong = 0.0;
  double kl = 0.0;
  for (std::size_t i = 0; i < size(); ++i) {
    overlong += samples_[i].overlong_penalty;
    kl += samples_[i].kl;
    for (std::size_t t = 0; t < samples_[i].mask.size(); ++t) {
      if (samples_[i].mask[t] == 0) continue;
      ++tokens;
      if (samples_[i].response.finish == Finish::length) ++truncated_tokens;
      if (is_too_stale(samples_[i].response, t)) ++stale_tokens;
    }
  }
  tokens = std::max(tokens, 1.0);
  const auto responses = static_cast<double>(size());
  const AlgorithmSettings& algorithm = settings_->algorithm;
  if (algorithm.max_token_staleness) metrics["offpolicy/stale_fraction"] = stale_tokens / tokens;
  if (algorithm.mask_truncated) metrics["tokens/masked_fraction"] = truncated_tokens / tokens;
  if (algorithm.overlong.tokens > 0) metrics["penalty/overlong"] = overlong / responses;
  if (algorithm.kl.place == KlPlace::reward && !samples_.front().reference_logprobs.empty()) {
    metrics["policy/kl"] = kl / tokens;
    metrics["penalty/kl"] = algorithm.kl.coef * kl / responses;
  }
}

std::vector<TrainedSample> StepBatch::take_samples() && {
  std::ranges::move(abstained_, std::back_inserter(samples_));
  sort_by_group(samples_);
  return std::move(samples_);
}

}  // namespace troupe
