#pragma once

#include <filesystem>
#include <memory>

#include "actors/runtime/live_run.h"
#include "engines/network/network.h"
#include "pipelines/driver/run_observer.h"

namespace troupe {

/// Serves consoles, `troupe status` and `troupe control` for as long as it lives, and leaves the run's last status in
/// its folder. It passes every event on to `next`.
std::unique_ptr<RunObserver> monitor_run(const std::filesystem::path& folder, const Network& network, LiveRun& live,
                                         RunObserver& next);

}  // namespace troupe
