#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "engines/network/run_keys.h"
#include "pipelines/monitor/run_records.h"

namespace troupe {

/// The run is frozen, gone or out of reach, or the keys are not its own.
class NoAnswer : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Talks to a live run's monitor. Every call returns or throws NoAnswer within seconds, and may be tried again.
class MonitorClient : public RunRecords {
 public:
  static constexpr std::chrono::seconds patience{5};

  virtual Pulse pulse() = 0;
  virtual Timeline timeline() = 0;
  virtual CommandReply command(const Command& command) = 0;
};

std::unique_ptr<MonitorClient> connect_to_monitor(const std::string& address, const std::optional<RunKeys>& keys);

}  // namespace troupe
