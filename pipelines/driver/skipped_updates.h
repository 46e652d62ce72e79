#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "actors/runtime/role_error.h"
#include "pipelines/driver/run_observer.h"

namespace troupe {

inline constexpr std::int64_t max_skipped_streak = 5;

/// Counts the steps in a row in which a trainer skipped an update, and warns of each. Throws RoleError, with
/// `more_advice` at its end, when there have been `max_skipped_streak`.
inline void check_skipped_updates(const char* role, std::int64_t& streak, std::int64_t step, const Metrics& metrics,
                                  RunObserver& observer, std::string_view more_advice = "") {
  const auto skipped = metrics.find(std::string(role) + "/skipped");
  streak = skipped != metrics.end() && skipped->second > 0.0 ? streak + 1 : 0;
  if (streak >= max_skipped_streak) {
    throw RoleError(role, fmt::format("the loss or the gradient was not finite in {} steps in a row; lower {}.lr{}",
                                      streak, role, more_advice));
  }
  if (streak == 0) return;
  observer.on_warning(
      fmt::format("step {}: the {}'s loss or gradient was not finite, so the update was skipped", step, role));
}

}  // namespace troupe
