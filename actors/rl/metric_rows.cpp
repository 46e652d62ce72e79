#include "actors/rl/metric_rows.h"

#include <utility>

namespace troupe {

void MetricRows::add_step(std::int64_t step, Metrics metrics, bool awaits_evaluation) {
  rows_.emplace(step, Row{.metrics = std::move(metrics), .awaits_evaluation = awaits_evaluation});
  pass_on_complete();
}

void MetricRows::add_evaluation(std::int64_t step, const Metrics& metrics) {
  Row& row = rows_.at(step);
  row.metrics.insert(metrics.begin(), metrics.end());
  row.awaits_evaluation = false;
  pass_on_complete();
}

void MetricRows::flush() {
  for (auto& [step, row] : rows_) row.awaits_evaluation = false;
  pass_on_complete();
}

void MetricRows::pass_on_complete() {
  while (!rows_.empty() && !rows_.begin()->second.awaits_evaluation) {
    const auto row = rows_.extract(rows_.begin());
    if (!row.mapped().metrics.empty()) observer_->on_row(row.key(), row.mapped().metrics);
  }
}

}  // namespace troupe
