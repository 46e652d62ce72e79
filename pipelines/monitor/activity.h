#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "messages/monitoring.h"
#include "pipelines/driver/run_observer.h"

namespace troupe {

/// Turns a run's steps and periodic samples of its status into each worker's utilisation, recent step times and a
/// timeline. Its memory is bounded.
class Activity {
 public:
  static constexpr std::size_t max_seconds = 3600;
  static constexpr std::size_t max_staleness = 64;  ///< Staler tokens count as this.
  static constexpr std::int64_t max_worker_lanes = 8;

  void add_step(const Metrics& metrics, std::int64_t step, std::span<const TrainedSample> samples);

  /// `now` is in seconds since the run started.
  void look(const RunStatus& status, double now);

  [[nodiscard]] Pulse pulse(RunStatus status) const;
  [[nodiscard]] const Timeline& timeline() const { return timeline_; }

 private:
  struct Worker {
    double reported = 0.0;  ///< Its busy seconds at the last look.
    double recent = 0.0;    ///< Its busy part of `recent_seconds_`.
    double undrawn = 0.0;   ///< Busy seconds not yet on the timeline. What overflows one second goes into the next.
  };

  void add_second(const RunStatus& status);
  [[nodiscard]] double step_seconds() const;

  std::map<std::pair<std::string, std::int64_t>, Worker> workers_;
  double looked_at_ = 0.0;
  double drawn_until_ = 0.0;
  double recent_seconds_ = 0.0;

  std::map<std::string, double> pace_;
  double pace_steps_ = 0.0;
  bool was_paused_ = false;
  std::map<std::string, double> undrawn_;  ///< As Worker::undrawn, for the lanes that come from metrics.
  Timeline timeline_;
};

}  // namespace troupe
