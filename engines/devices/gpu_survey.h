#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engines/devices/placement.h"

namespace troupe {

struct Gpu {
  std::string name;
  std::string uuid;
  std::int64_t memory_bytes = 0;
  bool has_bf16 = false;
};

/// What a process finds on its host.
struct GpuSurvey {
  std::vector<Gpu> usable;
  std::string obstacle;       ///< Why none is usable.
  bool host_has_gpu = false;  ///< One that this build and process are meant to use, whether or not it works.
};

namespace cuda {
/// These are defined in a CUDA build only. The survey makes no context on any GPU.
GpuSurvey survey_gpus();
void release_cached_memory();
}  // namespace cuda

/// The rules of devices.h's choose_placement, for any host.
Placement choose_placement(const GpuSurvey& survey, std::optional<DeviceKind> device, std::optional<ComputeType> dtype,
                           std::int64_t index);

}  // namespace troupe
