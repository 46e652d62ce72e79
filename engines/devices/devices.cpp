#include "engines/devices/devices.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "engines/devices/gpu_survey.h"
#include "engines/support/error.h"
#include "engines/support/memory.h"

namespace troupe {
namespace {

bool gpus_are_hidden() {
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && (*visible == '\0' || *visible == '-' || std::string_view(visible) == "NoDevFiles");
}

/// A container or a Slurm job that was given no GPU lacks these files, or may not open them.
bool may_open_gpu() {
  constexpr std::string_view stem = "nvidia";
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/dev", ignored)) {
    const std::string name = entry.path().filename();
    const bool is_gpu = name.starts_with(stem) && name.size() > stem.size() &&
                        name.find_first_not_of("0123456789", stem.size()) == std::string::npos;
    if (is_gpu && ::access(entry.path().c_str(), R_OK | W_OK) == 0) return true;
  }
  return false;
}

GpuSurvey survey_host() {
#ifdef TROUPE_CUDA
  GpuSurvey survey = cuda::survey_gpus();
  survey.host_has_gpu = !survey.usable.empty() || (!gpus_are_hidden() && may_open_gpu());
#else
  GpuSurvey survey{.obstacle = "this Troupe was built without CUDA (docs/gpu.md says how to build it with)"};
  if (!gpus_are_hidden() && may_open_gpu()) spdlog::warn("this host has an NVIDIA GPU, but {}", survey.obstacle);
#endif
  return survey;
}

const GpuSurvey& this_host() {
  static const GpuSurvey survey = survey_host();
  return survey;
}

const Gpu& gpu_at(const GpuSurvey& survey, std::int64_t index) {
  if (survey.usable.empty()) {
    throw InputError(fmt::format("run.device: cuda needs a GPU, but {}; or set run.device: cpu", survey.obstacle));
  }
  if (index < 0 || index >= std::ssize(survey.usable)) {
    throw InputError(
        fmt::format("there is no GPU {}: this process sees {}, numbered from 0; check the pools' devices and "
                    "CUDA_VISIBLE_DEVICES",
                    index, survey.usable.size()));
  }
  return survey.usable[index];
}

}  // namespace

Placement choose_placement(const GpuSurvey& survey, std::optional<DeviceKind> device, std::optional<ComputeType> dtype,
                           std::int64_t index) {
  if (!device && survey.host_has_gpu && survey.usable.empty()) {
    throw InputError(
        fmt::format("this host has an NVIDIA GPU, but {}; to run on the CPU, set run.device: cpu", survey.obstacle));
  }
  const DeviceKind kind = device.value_or(survey.host_has_gpu ? DeviceKind::cuda : DeviceKind::cpu);
  if (kind != DeviceKind::cuda) return {.device = kind, .dtype = dtype.value_or(ComputeType::fp32)};

  const Gpu& gpu = gpu_at(survey, index);
  if (gpu.too_old) {
    throw InputError(
        fmt::format("GPU {}, {}, is too old for this build's CUDA; build against an older one, or set run.device: cpu",
                    index, gpu.name));
  }
  if (dtype == ComputeType::bf16 && !gpu.has_bf16) {
    throw InputError(fmt::format("GPU {}, {}, has no bf16; set run.dtype: fp32", index, gpu.name));
  }
  return {
      .device = kind, .dtype = dtype.value_or(gpu.has_bf16 ? ComputeType::bf16 : ComputeType::fp32), .index = index};
}

Placement choose_placement(std::optional<DeviceKind> device, std::optional<ComputeType> dtype, std::int64_t index) {
  // A run that asks for the CPU never touches the CUDA driver, which may be slow to start, or broken.
  const bool may_use_gpu = device.value_or(DeviceKind::cuda) == DeviceKind::cuda;
  return choose_placement(may_use_gpu ? this_host() : GpuSurvey{}, device, dtype, index);
}

std::int64_t gpu_count() {
  return std::ssize(this_host().usable);
}

std::int64_t device_memory_bytes(Placement placement) {
  return placement.device == DeviceKind::cuda ? gpu_at(this_host(), placement.index).memory_bytes
                                              : available_memory_bytes();
}

std::int64_t free_memory_bytes(Placement placement) {
  return placement.device == DeviceKind::cuda ? gpu_at(this_host(), placement.index).free_bytes
                                              : available_memory_bytes();
}

std::string gpu_name(std::int64_t index) {
  return gpu_at(this_host(), index).name;
}

std::int64_t peak_gpu_bytes([[maybe_unused]] Placement placement) {
#ifdef TROUPE_CUDA
  if (placement.device == DeviceKind::cuda) return cuda::peak_memory_bytes(placement.index);
#endif
  return 0;
}

std::string device_identity(Placement placement) {
  return placement.device == DeviceKind::cuda ? gpu_at(this_host(), placement.index).uuid : "";
}

void release_cached_memory([[maybe_unused]] Placement placement) {
#ifdef TROUPE_CUDA
  if (placement.device == DeviceKind::cuda) cuda::release_cached_memory();
#endif
}

}  // namespace troupe
