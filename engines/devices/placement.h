#pragma once

#include <cstdint>

namespace troupe {

/// `meta` has shapes and no values. Tests use it to catch tensors that are made on the wrong device.
enum class DeviceKind : std::uint8_t { cpu, cuda, meta };

/// The type of activations and matrix products. Trainable parameters stay in fp32, as do their gradients and moments.
enum class ComputeType : std::uint8_t { fp32, bf16 };

/// Where and in which type a model computes. Engines take both from here, never from LibTorch's defaults.
struct Placement {
  DeviceKind device = DeviceKind::cpu;
  ComputeType dtype = ComputeType::fp32;
  std::int64_t index = 0;  ///< Which GPU.
};

/// What a trainer offloads to host memory: nothing, its optimiser's moments, or between steps its parameters too.
enum class Offload : std::uint8_t { none, optimizer, all };

}  // namespace troupe
