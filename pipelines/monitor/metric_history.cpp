#include "pipelines/monitor/metric_history.h"

#include <algorithm>
#include <array>
#include <optional>

#include "pipelines/monitor/line_file.h"

namespace troupe {
namespace {

constexpr std::size_t edge_points = 10;
constexpr std::int64_t max_bytes_at_once = 200'000'000;

constexpr auto wanted = std::to_array<std::string_view>({"step",
                                                         "tokens/trained",
                                                         "time/step",
                                                         "eval/initial_reward",
                                                         "eval/initial_loss",
                                                         "eval/reward",
                                                         "eval/loss",
                                                         "reward/mean",
                                                         "reward/std",
                                                         "reward/uniform_fraction",
                                                         "response/length_mean",
                                                         "response/length_max",
                                                         "response/truncated_fraction",
                                                         "policy/loss",
                                                         "policy/grad_norm",
                                                         "policy/entropy",
                                                         "policy/lr",
                                                         "policy/kl",
                                                         "policy/clip_fraction",
                                                         "critic/loss",
                                                         "offpolicy/logprob_gap"});
constexpr std::size_t first_series = 5;

/// A row is flat, so quotes surround only keys. A JSON parser would take many times as long.
std::array<std::optional<double>, wanted.size()> wanted_values(std::string_view line) {
  std::array<std::optional<double>, wanted.size()> values;
  for (std::size_t open = line.find('"'); open != std::string_view::npos;) {
    const std::size_t close = line.find('"', open + 1);
    if (close == std::string_view::npos) break;
    const auto* found = std::ranges::find(wanted, line.substr(open + 1, close - open - 1));
    if (found != wanted.end()) values[found - wanted.begin()] = leading_number(line.substr(close + 1));
    open = line.find('"', close + 1);
  }
  return values;
}

}  // namespace

void Downsampler::Sum::add(const Sum& other) {
  steps += other.steps;
  values += other.values;
  weight += other.weight;
  count += other.count;
}

void Downsampler::add(double step, double value, double weight) {
  const Sum point{.steps = step, .values = value * weight, .weight = weight, .count = 1};
  if (std::cmp_less(count_++, edge_points)) early_.add(point);
  recent_.push_back(point);
  if (recent_.size() > edge_points) recent_.pop_front();

  if (!buckets_.empty() && buckets_.back().count < bucket_size_) {
    buckets_.back().add(point);
    return;
  }
  if (buckets_.size() == max_points) {
    for (std::size_t i = 0; i < max_points / 2; ++i) {
      buckets_[i] = buckets_[2 * i];
      buckets_[i].add(buckets_[2 * i + 1]);
    }
    buckets_.resize(max_points / 2);
    bucket_size_ *= 2;
  }
  buckets_.push_back(point);
}

Series Downsampler::series() const {
  if (count_ == 0) return {};
  Sum recent;
  for (const Sum& point : recent_) recent.add(point);
  Series result{.count = count_,
                .last = recent_.back().values / recent_.back().weight,
                .early = early_.values / early_.weight,
                .recent = recent.values / recent.weight};
  for (const Sum& bucket : buckets_) {
    result.steps.push_back(bucket.steps / static_cast<double>(bucket.count));
    result.values.push_back(bucket.values / bucket.weight);
  }
  return result;
}

History MetricHistory::read() {
  const LineFile file(file_);
  // A file that was cut back may have grown again since. Its rows then differ, if only in their timings.
  if (end_ > file.size() || (end_ > 0 && file.line_at(end_ - std::ssize(last_line_) - 1) != last_line_)) {
    *this = MetricHistory(file_);
  }
  const std::int64_t limit = end_ + max_bytes_at_once;
  file.forwards(end_, file.size(), [&](std::int64_t offset, std::string_view line) {
    add_row(line);
    last_line_ = line;
    end_ = offset + std::ssize(line) + 1;
    return end_ < limit;
  });

  History history{.last_step = last_step_};
  for (const auto& [name, points] : series_) history.series.emplace(name, points.series());
  return history;
}

void MetricHistory::add_row(std::string_view line) {
  const auto values = wanted_values(line);
  const auto [step, tokens, seconds, initial_score, initial_loss] =
      std::tie(values[0], values[1], values[2], values[3], values[4]);
  if (!step || *step < 0 || *step > 1e15) return;
  last_step_ = static_cast<std::int64_t>(*step);
  if (initial_score) series_["eval/reward"].add(0.0, *initial_score);
  if (initial_loss) series_["eval/loss"].add(0.0, *initial_loss);
  if (tokens && seconds && *seconds > 0.0) series_[History::token_rate].add(*step, *tokens / *seconds, *seconds);
  for (std::size_t i = first_series; i < wanted.size(); ++i) {
    if (values[i]) series_[wanted[i]].add(*step, *values[i]);
  }
}

}  // namespace troupe
