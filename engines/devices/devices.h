#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engines/devices/placement.h"

namespace troupe {

/// Resolves `run.device` and `run.dtype` on this host, for GPU `index`. The default device is the GPU if the host has
/// one and this build has CUDA, and the default type is bf16 on a GPU that supports it. Throws InputError for a GPU
/// that is missing or broken.
Placement choose_placement(std::optional<DeviceKind> device, std::optional<ComputeType> dtype, std::int64_t index = 0);

/// The number of GPUs that this process can use.
std::int64_t gpu_count();

/// A GPU's total memory, or the host's available memory. It creates no CUDA context.
std::int64_t device_memory_bytes(Placement placement);

/// The same, but only what was free on the GPU when this process first asked about any.
std::int64_t free_memory_bytes(Placement placement);

std::string gpu_name(std::int64_t index);

/// The most that LibTorch has held of a GPU's memory; 0 for a CPU.
std::int64_t peak_gpu_bytes(Placement placement);

/// A GPU's UUID, which is the same in every process whatever the GPU's index there. Empty for a CPU.
std::string device_identity(Placement placement);

/// Gives the memory that LibTorch has cached back to the GPU, for other processes.
void release_cached_memory(Placement placement);

}  // namespace troupe
