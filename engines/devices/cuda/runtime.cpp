
#include <c10/cuda/CUDACachingAllocator.h>
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include "engines/devices/gpu_survey.h"

namespace troupe::cuda {
namespace {

constexpr int ampere = 8;

Gpu describe(const cudaDeviceProp& properties) {
  Gpu gpu{.name = properties.name,
          .memory_bytes = static_cast<std::int64_t>(properties.totalGlobalMem),
          .has_bf16 = properties.major >= ampere};
  for (const char byte : properties.uuid.bytes) gpu.uuid += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return gpu;
}

}  // namespace

GpuSurvey survey_gpus() {
  GpuSurvey survey;
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  for (int index = 0; status == cudaSuccess && index < count; ++index) {
    cudaDeviceProp properties{};
    status = cudaGetDeviceProperties(&properties, index);
    survey.usable.push_back(describe(properties));
  }
  if (status == cudaSuccess && count > 0) return survey;
  cudaGetLastError();  // Clears the error, which LibTorch would otherwise report for its next kernel.
  return {.obstacle = fmt::format("CUDA {}.{} says: {}", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10,
                                  cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status))};
}

void release_cached_memory() {
  c10::cuda::CUDACachingAllocator::emptyCache();
}

}  // namespace troupe::cuda
