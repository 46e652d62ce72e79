#pragma once

#include <cstdint>

namespace troupe {

/// `meta` has shapes and no values. Tests use it to catch tensors that are made on the wrong device.
enum class DeviceKind : std::uint8_t { cpu, cuda, meta };

/// Of activations and products. Whatever trains is kept in fp32, as are its gradient and its moments.
enum class ComputeType : std::uint8_t { fp32, bf16 };

/// Where and in which type a model computes. Engines take both from here, never from LibTorch's defaults.
struct Placement {
  DeviceKind device = DeviceKind::cpu;
  ComputeType dtype = ComputeType::fp32;
  std::int64_t index = 0;  ///< Which GPU.
};

/// What a trainer keeps in host memory: nothing, its optimiser's moments, or between its turns everything.
enum class Offload : std::uint8_t { none, optimizer, all };

}  // namespace troupe
