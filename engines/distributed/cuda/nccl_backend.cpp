#include <c10/cuda/CUDAGuard.h>
#include <fmt/format.h>
#include <torch/csrc/cuda/nccl.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "engines/distributed/backends.h"

namespace troupe {
namespace {

/// The group's options hold a struct of NCCL's that grows with each release. LibTorch fills it in, so a header older
/// than LibTorch's own would have it write past the end.
void check_nccl_header() {
  const std::uint64_t version = torch::cuda::nccl::version();
  const std::pair<std::uint64_t, std::uint64_t> of_libtorch(version >> 32, version >> 16 & 0xffff);
  if (of_libtorch <= std::pair<std::uint64_t, std::uint64_t>(NCCL_MAJOR, NCCL_MINOR)) return;
  throw std::runtime_error(fmt::format(
      "Troupe was built with the header of NCCL {}.{}, and LibTorch with that of {}.{}; build it again with LibTorch's",
      NCCL_MAJOR, NCCL_MINOR, of_libtorch.first, of_libtorch.second));
}

}  // namespace

/// After an error or a timeout the backend's watchdog ends the process, and the supervisor starts all ranks again.
c10::intrusive_ptr<c10d::Backend> connect_nccl(const RankGroupSettings& settings) {
  check_nccl_header();
  confine_nccl_to(settings.address);
  const at::Device device(at::kCUDA, static_cast<at::DeviceIndex>(settings.placement.index));
  const c10::cuda::CUDAGuard on_device(device);
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = settings.device_timeout;
  auto backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(
      store_of(settings.rendezvous), static_cast<int>(settings.rank), static_cast<int>(settings.size), options);
  // Otherwise NCCL would connect at the first collective, with no timeout, and while other groups run collectives.
  backend->eagerConnectSingleDevice(device);
  return backend;
}

}  // namespace troupe
