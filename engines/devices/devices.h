#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engines/devices/placement.h"

namespace troupe {

/// What `run.device` and `run.dtype` come to on this host, with GPU `index`. A device that is left out is the GPU if
/// the host has one and this build has CUDA, and a type that is left out is bf16 on a GPU that has it. Throws
/// InputError for a GPU that is missing or broken.
Placement choose_placement(std::optional<DeviceKind> device, std::optional<ComputeType> dtype, std::int64_t index = 0);

/// Those that this process can use.
std::int64_t gpu_count();

/// All that a GPU has, or what is available of the host's. It makes no context on the GPU.
std::int64_t device_memory_bytes(Placement placement);

/// The same in every process for one GPU, however each numbers it. Empty for a CPU.
std::string device_identity(Placement placement);

/// Gives the memory that LibTorch has cached back to the GPU, for other processes.
void release_cached_memory(Placement placement);

}  // namespace troupe
