#include "pipelines/monitor/run_monitor.h"

namespace troupe {

std::unique_ptr<RunObserver> monitor_run(const std::filesystem::path& /*folder*/, const Network& /*network*/,
                                         LiveRun& /*live*/, RunObserver& /*next*/) {
  return nullptr;
}

}  // namespace troupe
