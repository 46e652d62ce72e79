#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engines/devices/devices.h"
#include "engines/devices/gpu_survey.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("A host with GPUs uses them, in bf16 where they have it") {
  const GpuSurvey host{.usable = {{.name = "new", .has_bf16 = true}, {.name = "old"}}, .host_has_gpu = true};
  CHECK(choose_placement(host, {}, {}, 0).device == DeviceKind::cuda);
  CHECK(choose_placement(host, {}, {}, 0).dtype == ComputeType::bf16);
  CHECK(choose_placement(host, {}, {}, 1).dtype == ComputeType::fp32);
  CHECK(choose_placement(host, {}, {}, 1).index == 1);
  CHECK(choose_placement(host, DeviceKind::cpu, {}, 0).dtype == ComputeType::fp32);
  CHECK_THROWS_WITH(choose_placement(host, {}, ComputeType::bf16, 1), ContainsSubstring("old, has no bf16"));
  CHECK_THROWS_WITH(choose_placement(host, {}, {}, 2), ContainsSubstring("no GPU 2: this process sees 2"));
}

TEST_CASE("A GPU that the build's CUDA has dropped is refused by name") {
  const GpuSurvey host{.usable = {{.name = "V100", .too_old = true}}, .host_has_gpu = true};
  CHECK_THROWS_WITH(choose_placement(host, {}, {}, 0), ContainsSubstring("V100, is too old"));
}

TEST_CASE("A GPU that cannot be used never falls back to the CPU silently") {
  GpuSurvey host{.obstacle = "its driver is too old"};
  CHECK(choose_placement(host, {}, {}, 0).device == DeviceKind::cpu);
  CHECK_THROWS_WITH(choose_placement(host, DeviceKind::cuda, {}, 0), ContainsSubstring(host.obstacle));

  host.host_has_gpu = true;
  CHECK_THROWS_WITH(choose_placement(host, {}, {}, 0),
                    ContainsSubstring(host.obstacle) && ContainsSubstring("set run.device: cpu"));
  CHECK(choose_placement(host, DeviceKind::cpu, ComputeType::bf16, 0).dtype == ComputeType::bf16);
}

TEST_CASE("This host gives a GPU, or says why not") {
  if (gpu_count() == 0) {
    CHECK_THROWS_WITH(choose_placement(DeviceKind::cuda, {}), ContainsSubstring("run.device: cuda needs a GPU"));
    return;
  }
  const Placement gpu = choose_placement(DeviceKind::cuda, {});
  CHECK(device_memory_bytes(gpu) > 0);
  CHECK_FALSE(device_identity(gpu).empty());
}

}  // namespace
}  // namespace troupe
