#include "pipelines/rl/sample_metrics.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <ranges>
#include <string>

#include "engines/algorithms/moments.h"
#include "engines/rewards/reward.h"
#include "pipelines/rl/eval_metrics.h"

namespace troupe {
namespace {

using Samples = std::span<const TrainedSample>;

template <class Range, class Measure>
double sum(Range samples, Measure measure) {
  double result = 0.0;
  for (const TrainedSample& sample : samples) result += static_cast<double>(measure(sample));
  return result;
}

template <class Measure>
double mean(Samples samples, Measure measure) {
  return sum(samples, measure) / static_cast<double>(samples.size());
}

template <class Measure>
double largest(Samples samples, Measure measure) {
  return static_cast<double>(std::ranges::max(samples | std::views::transform(measure)));
}

double reward(const TrainedSample& sample) {
  return sample.score.reward;
}

std::size_t length(const TrainedSample& sample) {
  return sample.response.tokens.size() - std::ranges::count(sample.response.mask, 0);
}

auto sampled_versions(const TrainedSample& sample) {
  const Response& response = sample.response;
  const auto was_sampled = [&response](std::size_t t) { return response.mask.empty() || response.mask[t] != 0; };
  return std::views::iota(std::size_t{0}, response.versions.size()) | std::views::filter(was_sampled) |
         std::views::transform([&response](std::size_t t) { return response.versions[t]; });
}

bool is_truncated(const TrainedSample& sample) {
  return sample.response.finish == Finish::length;
}

bool spans_versions(const TrainedSample& sample) {
  auto versions = sampled_versions(sample);
  return !versions.empty() && versions.front() != versions.back();
}

bool abstains(const TrainedSample& sample) {
  return sample.score.abstains;
}

bool is_rewarded(const TrainedSample& sample) {
  return sample.has_reward && !abstains(sample);
}

auto with_rewards(Samples samples) {
  return samples | std::views::filter(is_rewarded);
}

bool has_equal_rewards(Samples samples) {
  auto rewarded = with_rewards(samples);
  return std::ranges::adjacent_find(rewarded, std::ranges::not_equal_to(), reward) == rewarded.end();
}

/// The fraction of groups with equal rewards, among the groups that have any.
double uniform_fraction(Samples samples, std::size_t group_size) {
  double groups = 0.0;
  double uniform = 0.0;
  for (std::size_t first = 0; first < samples.size(); first += group_size) {
    const Samples group = samples.subspan(first, group_size);
    if (std::ranges::none_of(group, is_rewarded)) continue;
    ++groups;
    if (has_equal_rewards(group)) ++uniform;
  }
  return uniform / groups;
}

void describe_rewards(Samples samples, std::size_t group_size, Metrics& metrics) {
  const double count = sum(samples, is_rewarded);
  metrics["reward/abstained"] = sum(samples, abstains);
  if (count == 0.0) return;
  const double centre = sum(with_rewards(samples), reward) / count;
  const auto squared_offset = [centre](const TrainedSample& sample) { return std::pow(reward(sample) - centre, 2); };
  metrics["reward/mean"] = centre;
  // Rounding in the mean would hide that the rewards are equal.
  metrics["reward/std"] =
      has_equal_rewards(samples) ? 0.0 : std::sqrt(sum(with_rewards(samples), squared_offset) / count);
  metrics["reward/uniform_fraction"] = uniform_fraction(samples, group_size);
}

/// A reward with right answers reports every verdict, so that the rows of a run have the same names.
void count_verdicts(Samples samples, Metrics& metrics) {
  const auto name = [](Verdict verdict) { return std::string("verdict/") + verdict_name(verdict); };
  std::map<Verdict, double> counts;
  for (const TrainedSample& sample : samples) {
    if (sample.has_reward) ++counts[sample.score.verdict];
  }
  for (const auto& [verdict, count] : counts) metrics[name(verdict)] = count;
  if (metrics.contains(name(Verdict::scored))) return;
  for (auto value = static_cast<int>(Verdict::correct); value <= static_cast<int>(last_value(Verdict{})); ++value) {
    metrics.try_emplace(name(static_cast<Verdict>(value)), 0.0);
  }
}

/// Each mean is over the scores that have the name. A name that Troupe uses itself goes under reward/extra/.
void add_reward_metrics(Samples samples, Metrics& metrics) {
  std::map<std::string, Moments> extras;
  for (const TrainedSample& sample : with_rewards(samples)) {
    for (const auto& [name, value] : sample.score.metrics) extras[name].add(value);
  }
  for (const auto& [name, values] : extras) {
    const std::string usual = score_metric_name(name);
    metrics[metrics.contains(usual) ? "reward/extra/" + name : usual] = values.mean();
  }
}

void describe_sources(Samples samples, std::size_t group_size, Metrics& metrics) {
  if (samples.front().source.empty()) return;
  std::map<std::string, EvalMetrics> sources;
  for (std::size_t first = 0; first < samples.size(); first += group_size) {
    const std::string prefix = "train/" + samples[first].source + "/";
    sources[prefix].add(samples.subspan(first, group_size));
    metrics[prefix + "epoch"] = static_cast<double>(samples[first].epoch);
  }
  for (const auto& [prefix, source] : sources) source.report(prefix, metrics);
}

}  // namespace

std::string score_metric_name(const std::string& name) {
  return name.starts_with("episode/") ? name : "reward/" + name;
}

Metrics sample_metrics(Samples samples, std::int64_t step, std::size_t group_size) {
  const auto staleness = [step](const TrainedSample& sample) -> std::int64_t {
    auto versions = sampled_versions(sample);
    return versions.empty() ? 0 : step - 1 - std::ranges::min(versions);
  };
  Metrics metrics{
      {"response/length_mean", mean(samples, length)},
      {"response/length_max", largest(samples, length)},
      {"response/truncated_fraction", mean(samples, is_truncated)},
      {"tokens/trained", sum(samples | std::views::filter(std::not_fn(abstains)), length)},
      {"offpolicy/staleness_max", largest(samples, staleness)},
      {"offpolicy/partial_fraction", mean(samples, spans_versions)},
  };
  describe_sources(samples, group_size, metrics);
  if (std::ranges::none_of(samples, &TrainedSample::has_reward)) return metrics;
  describe_rewards(samples, group_size, metrics);
  count_verdicts(samples, metrics);
  add_reward_metrics(samples, metrics);
  return metrics;
}

}  // namespace troupe
