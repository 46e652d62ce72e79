#include <c10/cuda/CUDAGuard.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "engines/distributed/backends.h"

namespace troupe {

/// After an error or a timeout the backend's watchdog ends the process, and the supervisor starts all ranks again.
c10::intrusive_ptr<c10d::Backend> connect_nccl(const RankGroupSettings& settings) {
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
