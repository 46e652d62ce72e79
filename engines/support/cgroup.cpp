#include "engines/support/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>

namespace troupe {
namespace {

/// An absent limit is a missing file, "max" or -1.
std::optional<std::int64_t> read_limit(std::istream& stream) {
  std::int64_t value = 0;
  if (stream >> value && value > 0) return value;
  return std::nullopt;
}

std::optional<std::int64_t> read_limit(const std::filesystem::path& file) {
  std::ifstream stream(file);
  return read_limit(stream);
}

template <class Number>
void tighten(std::optional<Number>& limit, std::optional<Number> other) {
  if (other) limit = std::min(limit.value_or(*other), *other);
}

std::optional<double> cores_of(std::optional<std::int64_t> quota, std::optional<std::int64_t> period) {
  if (!quota || !period) return std::nullopt;
  return static_cast<double>(*quota) / static_cast<double>(*period);
}

void tighten_by_folder(CgroupLimits& limits, const std::filesystem::path& folder) {
  std::ifstream cpu_max(folder / "cpu.max");
  const auto quota = read_limit(cpu_max);
  tighten(limits.cores, cores_of(quota, read_limit(cpu_max)));
  tighten(limits.cores, cores_of(read_limit(folder / "cpu.cfs_quota_us"), read_limit(folder / "cpu.cfs_period_us")));
  tighten(limits.memory_bytes, read_limit(folder / "memory.max"));
  tighten(limits.memory_bytes, read_limit(folder / "memory.limit_in_bytes"));
}

}  // namespace

CgroupLimits cgroup_limits(const std::filesystem::path& root) {
  CgroupLimits limits;
  std::ifstream memberships(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, group)) {
    std::filesystem::path folder = root / "sys/fs/cgroup" / controllers;
    tighten_by_folder(limits, folder);
    for (const auto& part : std::filesystem::path(group).relative_path()) tighten_by_folder(limits, folder /= part);
  }
  return limits;
}

}  // namespace troupe
