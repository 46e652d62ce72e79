#pragma once

#include <cstdint>

#include "actors/run_observer.h"

namespace troupe {

/// Watches the steps' metrics for a run that goes on without learning.
class Health {
 public:
  static constexpr std::int64_t max_skipped_streak = 5;
  static constexpr std::int64_t flat_streak_to_warn = 5;

  Health(RunObserver& observer, bool compares_siblings) : observer_(&observer), compares_siblings_(compares_siblings) {}

  /// Warns of a skipped update, and once for each streak of steps without reward variance. Throws RoleError when a
  /// trainer has skipped updates in `max_skipped_streak` steps in a row.
  void check(std::int64_t step, const Metrics& metrics);

 private:
  void check_updates(const char* role, std::int64_t& streak, std::int64_t step, const Metrics& metrics);
  void check_rewards(const Metrics& metrics);

  RunObserver* observer_;
  bool compares_siblings_;
  std::int64_t policy_streak_ = 0;
  std::int64_t critic_streak_ = 0;
  std::int64_t flat_streak_ = 0;
};

}  // namespace troupe
