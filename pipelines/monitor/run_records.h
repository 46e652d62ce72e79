#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "messages/monitoring.h"

namespace troupe {

/// What a run has written down, read from its folder or through its monitor. For one thread. Failures throw.
class RunRecords {
 public:
  virtual ~RunRecords() = default;

  virtual History history() = 0;
  virtual SamplePage samples(const SampleQuery& query) = 0;
  virtual SampleGroup group(std::int64_t offset) = 0;
  virtual LogPage logs(const LogQuery& query) = 0;
};

std::unique_ptr<RunRecords> folder_records(const std::filesystem::path& folder);

}  // namespace troupe
