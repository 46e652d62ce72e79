#include "engines/ops/cuda/backend.h"

#include <array>
#include <atomic>

namespace troupe::cuda {
namespace {

constexpr std::uint32_t decided = 1U << 31;
constexpr std::size_t stand_in_devices = 2;
constexpr std::size_t most_gpus = 128;

std::atomic<const Backend*> stand_in_backend;

/// A FusedSet's bits and `decided`, for the CPU, the meta device and each GPU, in fp32 and in bf16.
std::array<std::array<std::atomic<std::uint32_t>, 2>, stand_in_devices + most_gpus> permits;

std::atomic<std::uint32_t>& permit_of(const at::TensorOptions& options) {
  const at::Device device = options.device();
  const std::size_t stand_in_slot = device.is_cpu() ? 0 : 1;
  return permits.at(device.is_cuda() ? stand_in_devices + device.index() : stand_in_slot)
      .at(options.dtype() == at::kBFloat16 ? 1 : 0);
}

}  // namespace

const Backend* backend_of(at::Device device) {
#ifdef TROUPE_CUDA
  if (device.is_cuda()) return &runtime_backend();
#endif
  return device.is_cuda() ? nullptr : stand_in_backend.load();
}

void stand_in(const Backend* backend) {
  stand_in_backend = backend;
  for (std::size_t device = 0; device < stand_in_devices; ++device) {
    for (std::atomic<std::uint32_t>& permit : permits.at(device)) permit = 0;
  }
}

std::optional<FusedSet> allowed(const at::TensorOptions& options) {
  const std::uint32_t permit = permit_of(options);
  return (permit & decided) != 0 ? std::optional(FusedSet(permit)) : std::nullopt;
}

void allow(const at::TensorOptions& options, FusedSet operations) {
  permit_of(options) = decided | static_cast<std::uint32_t>(operations.to_ulong());
}

const Backend* backend_for(Fused operation, const at::TensorOptions& options) {
  const bool is_allowed = FusedSet(permit_of(options)).test(static_cast<std::size_t>(operation));
  return is_allowed ? backend_of(options.device()) : nullptr;
}

}  // namespace troupe::cuda
