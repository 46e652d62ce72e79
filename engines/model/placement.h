#pragma once

#include <cstdint>

namespace troupe {

enum class DeviceKind : std::uint8_t { cpu };
enum class ComputeType : std::uint8_t { fp32 };

/// Where and in which type a model computes. Engines take both from here, never from LibTorch's defaults.
struct Placement {
  DeviceKind device = DeviceKind::cpu;
  ComputeType dtype = ComputeType::fp32;
};

}  // namespace troupe
