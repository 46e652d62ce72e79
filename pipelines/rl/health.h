#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "pipelines/driver/run_observer.h"
#include "pipelines/driver/skipped_updates.h"

namespace troupe {

/// Steps in a row with a skipped update, or with rewards that did not vary.
struct HealthStreaks {
  std::int64_t policy = 0;
  std::int64_t critic = 0;
  std::int64_t flat = 0;
};

/// Failures of one kind that the run went on past.
struct Failures {
  std::int64_t count = 0;
  std::string last_cause;

  void add(const std::string& cause) {
    ++count;
    last_cause = cause;
  }
};

/// Watches the steps' metrics for a run that goes on without learning.
class Health {
 public:
  static constexpr std::int64_t max_unscored_streak = 5;
  static constexpr std::int64_t flat_streak_to_warn = 5;

  Health(RunObserver& observer, bool compares_siblings, bool needs_varied_rewards = true)
      : observer_(&observer), compares_siblings_(compares_siblings), needs_varied_rewards_(needs_varied_rewards) {}

  /// Warns of a skipped update, and once for each streak of steps without reward variance. Throws RoleError when a
  /// trainer has skipped updates in `max_skipped_streak` steps in a row, or failures have left
  /// `max_unscored_streak` without any reward.
  void check(std::int64_t step, const Metrics& metrics);

  /// Warns of the first failures of a kind, and then each time that their number has doubled.
  void check_failures(const std::string& kind, const Failures& failures);

  [[nodiscard]] const HealthStreaks& streaks() const { return streaks_; }
  void restore(const HealthStreaks& streaks) { streaks_ = streaks; }

 private:
  struct FailureCounts {
    std::int64_t seen = 0;
    std::int64_t told = 0;
  };

  void check_unscored(const Metrics& metrics);
  void check_rewards(const Metrics& metrics);

  RunObserver* observer_;
  bool compares_siblings_;
  bool needs_varied_rewards_;
  HealthStreaks streaks_;
  std::int64_t unscored_streak_ = 0;  ///< A run that resumes starts it afresh, since its reward may have been fixed.
  std::map<std::string, FailureCounts> failures_;
};

}  // namespace troupe
