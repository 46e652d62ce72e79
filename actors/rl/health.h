#pragma once

#include <cstdint>

#include "actors/run_observer.h"

namespace troupe {

/// Steps in a row with a skipped update, or with rewards that did not vary.
struct HealthStreaks {
  std::int64_t policy = 0;
  std::int64_t critic = 0;
  std::int64_t flat = 0;
};

/// Watches the steps' metrics for a run that goes on without learning.
class Health {
 public:
  static constexpr std::int64_t max_skipped_streak = 5;
  static constexpr std::int64_t flat_streak_to_warn = 5;

  Health(RunObserver& observer, bool compares_siblings) : observer_(&observer), compares_siblings_(compares_siblings) {}

  /// Warns of a skipped update, and once for each streak of steps without reward variance. Throws RoleError when a
  /// trainer has skipped updates in `max_skipped_streak` steps in a row.
  void check(std::int64_t step, const Metrics& metrics);

  [[nodiscard]] const HealthStreaks& streaks() const { return streaks_; }
  void restore(const HealthStreaks& streaks) { streaks_ = streaks; }

 private:
  void check_updates(const char* role, std::int64_t& streak, std::int64_t step, const Metrics& metrics);
  void check_rewards(const Metrics& metrics);

  RunObserver* observer_;
  bool compares_siblings_;
  HealthStreaks streaks_;
};

}  // namespace troupe
