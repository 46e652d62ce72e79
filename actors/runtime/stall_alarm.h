#pragma once

#include <string>

#include "messages/steering.h"

namespace troupe {

/// Tells a stall from a slow step: the controller has waited for one thing for `least_seconds`, and for twice as long
/// as any wait that has ended. A worker that knows why it is stalled is believed after
/// `least_explained_seconds`.
class StallAlarm {
 public:
  static constexpr double least_seconds = 10.0;
  static constexpr double least_explained_seconds = 1.0;

  struct Finding {
    std::string text;      ///< Empty if there is no stall.
    bool is_news = false;  ///< At first, and then each time that it has lasted twice as long.
  };

  Finding check(const RunStatus& status);

 private:
  double waited_ = 0.0;
  double longest_wait_ = 0.0;
  double announced_at_ = 0.0;
  bool explained_ = false;  ///< A worker's stall had a part in this wait, so it says nothing of how long steps take.
};

}  // namespace troupe
