#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "pipelines/driver/run_observer.h"

namespace troupe {

/// Joins each step's metrics with its evaluation, which ends later, and passes the rows on in step order.
class MetricRows {
 public:
  explicit MetricRows(RunObserver& observer) : observer_(&observer) {}

  void add_step(std::int64_t step, Metrics metrics, bool awaits_evaluation);

  /// Holds the step's row, and those after it, for an evaluation. If the row has been passed on, another follows with
  /// the evaluation alone.
  void await_evaluation(std::int64_t step) { rows_[step].awaits_evaluation = true; }

  void add_evaluation(std::int64_t step, const Metrics& metrics);

  [[nodiscard]] bool waits_before(std::int64_t step) const { return !rows_.empty() && rows_.begin()->first < step; }

  /// The step's metrics, if they wait for its evaluation.
  [[nodiscard]] std::optional<Metrics> waiting(std::int64_t step) const;

  [[nodiscard]] std::map<std::int64_t, Metrics> held_before(std::int64_t step) const;

  /// These pass on the waiting rows as they are, for when their evaluations will never end.
  void flush_before(std::int64_t step);
  void flush();

 private:
  struct Row {
    Metrics metrics;
    bool awaits_evaluation = false;
  };

  void pass_on_complete();

  RunObserver* observer_;
  std::map<std::int64_t, Row> rows_;
};

}  // namespace troupe
