#pragma once

#include <thread>

#include "actors/runtime/live_run.h"

namespace troupe {

/// While it lives, Ctrl-Z has the run save before the process is suspended; a second suspends it at once. The run goes
/// on when the process does. Only one instance may exist at a time.
class SaveOnSuspend {
 public:
  explicit SaveOnSuspend(LiveRun& live);
  ~SaveOnSuspend();
  SaveOnSuspend(const SaveOnSuspend&) = delete;
  SaveOnSuspend& operator=(const SaveOnSuspend&) = delete;

 private:
  std::jthread watcher_;
};

}  // namespace troupe
