#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace troupe {

struct CgroupLimits {
  std::optional<double> cores;
  std::optional<std::int64_t> memory_bytes;
};

/// The tightest limits that a container or a batch scheduler has set on this process, under cgroup v1 or v2.
CgroupLimits cgroup_limits(const std::filesystem::path& root = "/");

}  // namespace troupe
