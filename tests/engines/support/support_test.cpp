#include <catch2/catch_test_macros.hpp>

#include "engines/support/cgroup.h"
#include "engines/support/files.h"
#include "engines/support/interrupt.h"
#include "engines/support/registry.h"
#include "tests/helpers/temp_folder.h"

namespace troupe {
namespace {

void put(const std::filesystem::path& file, std::string_view content) {
  std::filesystem::create_directories(file.parent_path());
  write_file(file, content);
}

TEST_CASE("The tightest cgroup v2 limit on the way down counts") {
  const testing::TempFolder root;
  put(root / "proc/self/cgroup", "0::/job/step\n");
  put(root / "sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  put(root / "sys/fs/cgroup/job/memory.max", "max\n");
  put(root / "sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
  put(root / "sys/fs/cgroup/job/step/memory.max", "4096\n");
  const CgroupLimits limits = cgroup_limits(root.path());
  CHECK(limits.cores == 2.5);
  CHECK(limits.memory_bytes == 4096);
}

TEST_CASE("cgroup v1 limits are read, and -1 is none") {
  const testing::TempFolder root;
  put(root / "proc/self/cgroup", "4:cpu,cpuacct:/docker/abc\n3:memory:/\n");
  put(root / "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  put(root / "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  CHECK_FALSE(cgroup_limits(root.path()).cores);
  put(root / "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
  CHECK(cgroup_limits(root.path()).cores == 3.0);
}

TEST_CASE("A write that fails leaves what was there, and no draft") {
  const testing::TempFolder folder;
  write_file(folder / "file", "old");
  CHECK_THROWS(write_file(folder / "file", [](std::ostream& out) { (out << "new").setstate(std::ios::badbit); }));
  CHECK_THROWS(write_folder(folder / "model", [](const std::filesystem::path& draft) {
    write_file(draft / "half", "written");
    throw std::runtime_error("disk full");
  }));
  CHECK(read_file(folder / "file") == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("An interrupt reaches only its scope") {
  const std::stop_source source;
  {
    const InterruptScope scope(source.get_token());
    CHECK_NOTHROW(throw_if_interrupted());
    source.request_stop();
    CHECK_THROWS_AS(throw_if_interrupted(), Interrupted);
  }
  CHECK_NOTHROW(throw_if_interrupted());
}

TEST_CASE("A registry makes what was added, and refuses unknown and repeated names") {
  Registry<int, int> registry("number", {});
  const auto doubled = [](int value) { return std::make_shared<int>(2 * value); };
  registry.add("double", doubled);
  CHECK(*registry.make("double", 4) == 8);
  CHECK_THROWS_AS(registry.make("triple", 4), InputError);
  CHECK_THROWS_AS(registry.add("double", doubled), std::logic_error);
}

}  // namespace
}  // namespace troupe
