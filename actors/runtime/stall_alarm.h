#pragma once

#include <string>

#include "messages/steering.h"

namespace troupe {

/// Tells a stall from a slow step: the controller has waited for one thing for `least_seconds`, and for twice as long
/// as any wait that has ended.
class StallAlarm {
 public:
  static constexpr double least_seconds = 10.0;

  struct Finding {
    std::string text;      ///< Empty if there is no stall.
    bool is_news = false;  ///< At first, and then each time that it has lasted twice as long.
  };

  Finding check(const RunStatus& status);

 private:
  double waited_ = 0.0;
  double longest_wait_ = 0.0;
  double announced_at_ = 0.0;
};

}  // namespace troupe
