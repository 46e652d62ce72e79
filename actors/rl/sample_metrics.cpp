#include "actors/rl/sample_metrics.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <string>

#include "engines/algorithms/moments.h"
#include "engines/rewards/reward.h"

namespace troupe {
namespace {

using Samples = std::span<const TrainedSample>;

template <class Measure>
double sum(Samples samples, Measure measure) {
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

bool has_equal_rewards(Samples samples) {
  return std::ranges::all_of(samples, [&](const TrainedSample& other) { return reward(other) == reward(samples[0]); });
}

double reward_deviation(Samples samples) {
  if (has_equal_rewards(samples)) return 0.0;  // Rounding in the mean would hide that.
  const double centre = mean(samples, reward);
  return std::sqrt(
      mean(samples, [centre](const TrainedSample& sample) { return std::pow(reward(sample) - centre, 2); }));
}

double uniform_fraction(Samples samples, std::size_t group_size) {
  std::size_t uniform = 0;
  for (std::size_t first = 0; first < samples.size(); first += group_size) {
    if (has_equal_rewards(samples.subspan(first, group_size))) uniform += group_size;
  }
  return static_cast<double>(uniform) / static_cast<double>(samples.size());
}

/// A reward with right answers reports every verdict, so that the rows of a run have the same names.
void count_verdicts(Samples samples, Metrics& metrics) {
  const auto name = [](Verdict verdict) { return std::string("verdict/") + verdict_name(verdict); };
  std::map<Verdict, double> counts;
  for (const TrainedSample& sample : samples) ++counts[sample.score.verdict];
  for (const auto& [verdict, count] : counts) metrics[name(verdict)] = count;
  if (metrics.contains(name(Verdict::scored))) return;
  for (auto value = static_cast<int>(Verdict::correct); value <= static_cast<int>(last_value(Verdict{})); ++value) {
    metrics.try_emplace(name(static_cast<Verdict>(value)), 0.0);
  }
}

/// Each mean is over the scores that have the name. One that Troupe uses itself goes under reward/extra/.
void add_reward_metrics(Samples samples, Metrics& metrics) {
  std::map<std::string, Moments> extras;
  for (const TrainedSample& sample : samples) {
    for (const auto& [name, value] : sample.score.metrics) extras[name].add(value);
  }
  for (const auto& [name, values] : extras) {
    const std::string usual = score_metric_name(name);
    metrics[metrics.contains(usual) ? "reward/extra/" + name : usual] = values.mean();
  }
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
      {"reward/mean", mean(samples, reward)},
      {"reward/std", reward_deviation(samples)},
      {"reward/uniform_fraction", uniform_fraction(samples, group_size)},
      {"response/length_mean", mean(samples, length)},
      {"response/length_max", largest(samples, length)},
      {"response/truncated_fraction", mean(samples, is_truncated)},
      {"tokens/trained", sum(samples, length)},
      {"offpolicy/staleness_max", largest(samples, staleness)},
      {"offpolicy/partial_fraction", mean(samples, spans_versions)},
  };
  count_verdicts(samples, metrics);
  add_reward_metrics(samples, metrics);
  return metrics;
}

}  // namespace troupe
