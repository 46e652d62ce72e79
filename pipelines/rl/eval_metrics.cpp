#include "pipelines/rl/eval_metrics.h"

#include <algorithm>

#include "pipelines/rl/sample_metrics.h"

namespace troupe {
namespace {

/// The chance that `k` of the responses, drawn without replacement, include one that passed.
double pass_at(std::int64_t k, std::int64_t responses, std::int64_t passed) {
  double none = 1.0;
  for (std::int64_t drawn = 0; drawn < k; ++drawn) {
    none *= static_cast<double>(std::max<std::int64_t>(0, responses - passed - drawn)) /
            static_cast<double>(responses - drawn);
  }
  return 1.0 - none;
}

}  // namespace

/// A prompt has a pass@k only if k of its responses were scored.
void EvalMetrics::Passes::add(std::int64_t samples, std::int64_t scored, std::int64_t passed) {
  accuracy.total += static_cast<double>(passed);
  accuracy.count += static_cast<double>(scored);
  if (samples == 1) return;
  for (std::int64_t k = 1; k < samples && k <= scored; k *= 2) at_k[k].add(pass_at(k, scored, passed));
  if (scored == samples) at_k[samples].add(pass_at(samples, samples, passed));
}

void EvalMetrics::add(std::span<const TrainedSample> group) {
  std::int64_t scored = 0;
  std::int64_t judged = 0;
  std::int64_t correct = 0;
  std::int64_t ones = 0;
  for (const TrainedSample& sample : group) {
    const Response& response = sample.response;
    const Score& score = sample.score;
    length_.add(static_cast<double>(std::ssize(response.tokens) - std::ranges::count(response.mask, 0)));
    truncated_.add(response.finish == Finish::length ? 1.0 : 0.0);
    errors_ += score.verdict == Verdict::grader_error ? 1.0 : 0.0;
    abstained_ += score.abstains ? 1.0 : 0.0;
    for (std::size_t t = 0; t < sample.teacher.logprobs.size(); ++t) {
      if (sample.mask[t] != 0) teacher_kl_.add(response.logprobs[t] - sample.teacher.logprobs[t]);
    }
    if (score.abstains || !sample.has_reward) continue;

    ++scored;
    // An episode that ends without a verdict has not solved its task.
    judged += score.verdict != Verdict::scored || score.metrics.contains("episode/turns") ? 1 : 0;
    reward_.add(score.reward);
    for (const auto& [name, value] : score.metrics) extras_[name].add(value);
    if (score.verdict == Verdict::scored) {
      has_plain_scores_ = true;
      is_binary_ = is_binary_ && (score.reward == 0.0 || score.reward == 1.0);
      ones += score.reward == 1.0 ? 1 : 0;
    } else if (score.verdict != Verdict::grader_error && score.verdict != Verdict::abstained) {
      has_verdicts_ = true;
      correct += score.verdict == Verdict::correct ? 1 : 0;
    }
  }
  samples_ = std::ssize(group);
  by_verdict_.add(samples_, judged, correct);
  by_either_.add(samples_, scored, correct + ones);
}

void EvalMetrics::report(const std::string& prefix, Metrics& metrics) const {
  metrics[prefix + "responses"] = length_.count;
  metrics[prefix + "length_mean"] = length_.value();
  metrics[prefix + "truncated_fraction"] = truncated_.value();
  if (errors_ > 0) metrics[prefix + "grader_errors"] = errors_;
  if (abstained_ > 0) metrics[prefix + "abstained"] = abstained_;
  if (teacher_kl_.count > 0) metrics[prefix + "kl"] = teacher_kl_.value();
  if (reward_.count == 0) return;
  metrics[prefix + "reward"] = reward_.value();
  for (const auto& [name, mean] : extras_) metrics[prefix + score_metric_name(name)] = mean.value();

  const bool has_right_answers = has_verdicts_ || (has_plain_scores_ && is_binary_);
  const Passes& passes = is_binary_ ? by_either_ : by_verdict_;
  if (samples_ > 1) {
    metrics[prefix + "mean@" + std::to_string(samples_)] = (has_right_answers ? passes.accuracy : reward_).value();
  }
  if (!has_right_answers) return;
  metrics[prefix + "accuracy"] = passes.accuracy.value();
  for (const auto& [k, chance] : passes.at_k) metrics[prefix + "pass@" + std::to_string(k)] = chance.value();
}

}  // namespace troupe
