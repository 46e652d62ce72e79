#pragma once

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <optional>
#include <type_traits>

#include "engines/devices/devices.h"
#include "engines/ops/checks/checks.h"
#include "engines/support/error.h"
#include "tests/cuda/host/host_backend.h"
#include "tests/helpers/use_kernels.h"

namespace troupe::testing {

/// Each case runs in the reference form, with the GPU's kernels emulated on the host, and on a GPU if there is one.
struct OnCpu {};
struct OnHost {};
struct OnCuda {};

template <class Device>
Placement placement_or_skip(ComputeType dtype) {
  try {
    const Placement placement =
        choose_placement(std::is_same_v<Device, OnCuda> ? DeviceKind::cuda : DeviceKind::cpu, dtype);
    check_fused_operations(placement);
    return placement;
  } catch (const InputError& error) {
    SKIP(error.what());
  }
  return {};
}

/// While it lives, the CPU computes as that device does, and not with its own kernels.
template <class Device>
struct UseForm {
  UseForm() {
    if (!std::is_same_v<Device, OnHost>) return;
    host.emplace();
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) host->allow_all(at::device(at::kCPU).dtype(type));
  }

  UseKernels plain{"plain"};
  std::optional<HostBackend> host;
};

}  // namespace troupe::testing
