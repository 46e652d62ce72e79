#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "messages/monitoring.h"

namespace troupe {

/// What a run has written down, read from its folder or through its monitor. For one thread. Failures throw.
class RunRecords {
 public:
  virtual ~RunRecords() = default;

  /// `metric` is wanted beside the usual ones, and may be empty.
  virtual History history(const std::string& metric) = 0;
  virtual SamplePage samples(const SampleQuery& query) = 0;
  virtual SampleGroup group(std::int64_t offset, bool evaluation) = 0;
  virtual LogPage logs(const LogQuery& query) = 0;
};

std::unique_ptr<RunRecords> folder_records(const std::filesystem::path& folder);

}  // namespace troupe
