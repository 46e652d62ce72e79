#include "pipelines/driver/metric_rows.h"

#include <utility>

namespace troupe {

void MetricRows::add_step(std::int64_t step, Metrics metrics, bool awaits_evaluation) {
  rows_.emplace(step, Row{.metrics = std::move(metrics), .awaits_evaluation = awaits_evaluation});
  pass_on_complete();
}

void MetricRows::add_evaluation(std::int64_t step, const Metrics& metrics) {
  const auto found = rows_.find(step);
  if (found == rows_.end()) return;
  Row& row = found->second;
  row.metrics.insert(metrics.begin(), metrics.end());
  row.awaits_evaluation = false;
  pass_on_complete();
}

std::optional<Metrics> MetricRows::waiting(std::int64_t step) const {
  const auto found = rows_.find(step);
  return found == rows_.end() ? std::nullopt : std::optional(found->second.metrics);
}

std::map<std::int64_t, Metrics> MetricRows::held_before(std::int64_t step) const {
  std::map<std::int64_t, Metrics> held;
  for (const auto& [earlier, row] : rows_) {
    if (earlier < step) held[earlier] = row.metrics;
  }
  return held;
}

void MetricRows::flush_before(std::int64_t step) {
  for (auto& [earlier, row] : rows_) row.awaits_evaluation = row.awaits_evaluation && earlier >= step;
  pass_on_complete();
}

void MetricRows::flush() {
  if (!rows_.empty()) flush_before(rows_.rbegin()->first + 1);
}

void MetricRows::pass_on_complete() {
  while (!rows_.empty() && !rows_.begin()->second.awaits_evaluation) {
    const auto row = rows_.extract(rows_.begin());
    if (!row.mapped().metrics.empty()) observer_->on_row(row.key(), row.mapped().metrics);
  }
}

}  // namespace troupe
