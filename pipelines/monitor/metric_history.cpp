#include "pipelines/monitor/metric_history.h"

#include <algorithm>
#include <array>
#include <optional>

#include "pipelines/monitor/line_file.h"

namespace troupe {
namespace {

constexpr std::size_t edge_points = 10;
constexpr std::int64_t max_bytes_at_once = 200'000'000;

constexpr std::size_t max_series = 1000;
constexpr std::string_view initial_mark = "/initial_";

/// What the overview, the warnings and the advice read.
constexpr auto usual = std::to_array<std::string_view>({History::token_rate,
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
                                                        "dpo/accuracy",
                                                        "reward_model/accuracy",
                                                        "distill/kl",
                                                        "eval/kl",
                                                        "offpolicy/logprob_gap"});

bool is_initial(std::string_view key) {
  return key.starts_with("eval/") && key.find(initial_mark) != std::string_view::npos;
}

/// A row is flat, so quotes surround only keys. A JSON parser would take many times as long.
template <class Visit>
void for_each_value(std::string_view line, const Visit& visit) {
  for (std::size_t open = line.find('"'); open != std::string_view::npos;) {
    const std::size_t close = line.find('"', open + 1);
    if (close == std::string_view::npos) break;
    if (const auto value = leading_number(line.substr(close + 1)))
      visit(line.substr(open + 1, close - open - 1), *value);
    open = line.find('"', close + 1);
  }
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

History MetricHistory::read(const std::string& metric) {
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
  for (const auto& [name, points] : series_) {
    history.names.push_back(name);
    if (name == metric || std::ranges::count(usual, name) > 0) history.series.emplace(name, points.series());
  }
  return history;
}

Downsampler* MetricHistory::series_of(std::size_t place, std::string_view key) {
  if (place >= last_keys_.size()) last_keys_.resize(place + 1);
  auto& [known, series] = last_keys_[place];
  if (known == key) return series;
  known = key;
  return series = series_.size() < max_series || series_.contains(key) ? &series_[known] : nullptr;
}

void MetricHistory::add_row(std::string_view line) {
  const std::optional<double> step = number_in_line(line, "\"step\"");
  if (!step || *step < 0 || *step > 1e15) return;
  last_step_ = static_cast<std::int64_t>(*step);
  // The evaluation before training is in step 1's row, and is the first point of its series.
  if (line.find(initial_mark) != std::string_view::npos) {
    for_each_value(line, [this](std::string_view key, double value) {
      if (!is_initial(key)) return;
      Downsampler* series = series_of(0, std::string(key).replace(key.find(initial_mark), initial_mark.size(), "/"));
      if (series != nullptr) series->add(0.0, value);
    });
  }
  std::optional<double> tokens;
  double seconds = 0.0;
  std::size_t place = 0;
  for_each_value(line, [&](std::string_view key, double value) {
    if (key == "step" || is_initial(key)) return;
    if (key == "tokens/trained") tokens = value;
    if (key == "time/step") seconds = value;
    if (Downsampler* series = series_of(place++, key)) series->add(*step, value);
  });
  if (tokens && seconds > 0.0) series_[History::token_rate].add(*step, *tokens / seconds, seconds);
}

}  // namespace troupe
