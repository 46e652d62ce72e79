#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "engines/support/append_file.h"
#include "pipelines/driver/run_observer.h"

namespace troupe {

/// The files that EventFile wrote, oldest first.
std::vector<std::filesystem::path> event_files_in(const std::filesystem::path& folder);

/// Scalars for TensorBoard. Calls throw std::system_error.
class EventFile {
 public:
  /// Starts a new file in place of the earlier ones, under a later name, so that a live TensorBoard reads it afresh.
  explicit EventFile(const std::filesystem::path& folder);

  void add(std::int64_t step, const Metrics& metrics);

  /// For a row of an earlier launch, which is dated by the lengths of the steps up to it.
  void add_past(std::int64_t step, const Metrics& metrics);

 private:
  double past_time_;  ///< In seconds since 1970. It starts at the run's first launch.
  AppendFile file_;
};

}  // namespace troupe
