#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <string>

#include "pipelines/driver/run_observer.h"

namespace troupe {

/// As 1:05, or 2:01:05.
std::string clock_time(double seconds);

/// Formats the step, reward or loss, speed and time left. Speed and time left are averaged over recent steps.
class ProgressLine {
 public:
  explicit ProgressLine(std::int64_t steps) : steps_(steps) {}

  std::string after_step(std::int64_t step, const Metrics& metrics);

 private:
  struct Step {
    double seconds = 0.0;
    double tokens = 0.0;
  };

  std::int64_t steps_;
  std::deque<Step> recent_;
};

/// Shows a run on standard error: one line redrawn on a terminal, and otherwise a plain line a second at most.
class ProgressDisplay final : public RunObserver {
 public:
  explicit ProgressDisplay(std::int64_t steps);
  ~ProgressDisplay() override;
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;

  void on_step(std::int64_t step, const Metrics& metrics, std::span<const TrainedSample> samples) override;
  void on_evaluation(std::int64_t step, const Metrics& metrics) override;
  void on_row(std::int64_t /*step*/, const Metrics& /*metrics*/) override {}
  void on_warning(const std::string& text) override;
  void on_rewind(std::int64_t step) override;

  /// Removes the status line, and returns the first and the latest evaluation as lines for standard output.
  [[nodiscard]] std::string finish(const TrainResult& result) const;

 private:
  void remove_status() const;

  std::int64_t steps_;
  std::int64_t first_step_ = 1;  ///< The first step since the start or the last rewind.
  bool redraws_;
  ProgressLine line_;
  std::chrono::steady_clock::time_point last_logged_;
};

}  // namespace troupe
