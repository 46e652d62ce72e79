#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engines/devices/placement.h"

namespace troupe {

struct Gpu {
  std::string name;
  std::string uuid;
  std::int64_t memory_bytes = 0;
  std::int64_t free_bytes = 0;
  bool has_bf16 = false;
  bool too_old = false;  ///< The CUDA of this build has no kernels for it.
};

/// The GPUs that a process finds on its host.
struct GpuSurvey {
  std::vector<Gpu> usable;
  std::string obstacle;       ///< Why no GPU is usable.
  bool host_has_gpu = false;  ///< The host has a GPU that this build and process should use, working or not.
};

namespace cuda {
/// These are defined in a CUDA build only. The survey creates no CUDA context.
GpuSurvey survey_gpus();
void release_cached_memory();
std::int64_t peak_memory_bytes(std::int64_t index);
/// Held while a CUDA graph is captured. A process captures one at a time, and may free no device memory meanwhile.
std::mutex& capture_mutex();
}  // namespace cuda

/// As choose_placement in devices.h, for the host that `survey` describes.
Placement choose_placement(const GpuSurvey& survey, std::optional<DeviceKind> device, std::optional<ComputeType> dtype,
                           std::int64_t index);

}  // namespace troupe
