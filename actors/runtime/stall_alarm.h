#pragma once

#include <string>

#include "messages/steering.h"

namespace troupe {

/// Tells a stall from a slow step: the controller has waited for one thing for `least_seconds`, and for twice as long
/// as any wait that has ended. A stall that a worker reports itself is shown after `least_explained_seconds`.
class StallAlarm {
 public:
  static constexpr double least_seconds = 10.0;
  static constexpr double least_explained_seconds = 1.0;

  struct Finding {
    std::string text;      ///< Empty if there is no stall.
    bool is_news = false;  ///< True at first, and each time that the stall's length has doubled.
  };

  Finding check(const RunStatus& status);

 private:
  double waited_ = 0.0;
  double longest_wait_ = 0.0;
  double announced_at_ = 0.0;
  bool explained_ = false;  ///< A worker reported a stall during this wait, so it is no guide to a step's length.
};

}  // namespace troupe
