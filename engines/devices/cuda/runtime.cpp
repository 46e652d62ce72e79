#include <c10/cuda/CUDACachingAllocator.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include "engines/devices/gpu_survey.h"

namespace troupe::cuda {
namespace {

/// Compute capabilities, times ten.
constexpr int ampere = 80;
constexpr int oldest_supported = CUDART_VERSION >= 13000 ? 75 : 50;

/// Asks the driver's management library, since cudaMemGetInfo would make a context on every GPU. That library comes
/// with the driver, so it cannot be linked. It refuses a MIG instance, whose whole memory then counts as free.
std::int64_t free_bytes_of(const cudaDeviceProp& properties) {
  struct {
    unsigned long long total, free, used;
  } memory{};
  static void* const nvml = ::dlopen("libnvidia-ml.so.1", RTLD_NOW);
  const auto call = []<class... Arguments>(const char* name, Arguments... arguments) {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(nvml != nullptr ? ::dlsym(nvml, name) : nullptr);
    return function != nullptr && function(arguments...) == 0;
  };
  const std::string bus =
      fmt::format("{:08x}:{:02x}:{:02x}.0", properties.pciDomainID, properties.pciBusID, properties.pciDeviceID);
  void* device = nullptr;
  const bool known = call("nvmlInit_v2") && call("nvmlDeviceGetHandleByPciBusId_v2", bus.c_str(), &device) &&
                     call("nvmlDeviceGetMemoryInfo", device, &memory);
  return static_cast<std::int64_t>(std::min<std::size_t>(known ? memory.free : SIZE_MAX, properties.totalGlobalMem));
}

Gpu describe(const cudaDeviceProp& properties) {
  const int capability = 10 * properties.major + properties.minor;
  Gpu gpu{.name = properties.name,
          .memory_bytes = static_cast<std::int64_t>(properties.totalGlobalMem),
          .free_bytes = free_bytes_of(properties),
          .has_bf16 = capability >= ampere,
          .too_old = capability < oldest_supported};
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
  const std::scoped_lock lock(capture_mutex());
  c10::cuda::CUDACachingAllocator::emptyCache();
}

std::int64_t peak_memory_bytes(std::int64_t index) {
  return c10::cuda::CUDACachingAllocator::getDeviceStats(static_cast<c10::DeviceIndex>(index)).reserved_bytes[0].peak;
}

std::mutex& capture_mutex() {
  static std::mutex mutex;
  return mutex;
}

}  // namespace troupe::cuda
