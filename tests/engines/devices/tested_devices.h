#pragma once

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "engines/devices/devices.h"
#include "engines/support/error.h"

namespace troupe::testing {

/// Each case runs on both devices. On the CPU it runs all that a GPU would, except the fused attention call.
struct OnCpu {
  static constexpr DeviceKind kind = DeviceKind::cpu;
};

struct OnCuda {
  static constexpr DeviceKind kind = DeviceKind::cuda;
};

template <class Device>
Placement placement_or_skip(ComputeType dtype) {
  try {
    return choose_placement(Device::kind, dtype);
  } catch (const InputError& error) {
    SKIP(error.what());
  }
  return {};
}

}  // namespace troupe::testing
