#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "engines/support/interrupt.h"

namespace troupe {

/// An interruptible sleep. Throws Interrupted.
inline void pause_for(std::chrono::milliseconds duration) {
  constexpr std::chrono::milliseconds slice{50};
  for (; duration.count() > 0; duration -= slice) {
    throw_if_interrupted();
    std::this_thread::sleep_for(std::min(duration, slice));
  }
}

}  // namespace troupe
