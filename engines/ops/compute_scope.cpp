#include "engines/ops/compute_scope.h"

#include <ATen/Parallel.h>
#include <spdlog/spdlog.h>

#include "engines/ops/common/tensors.h"
#include "engines/ops/cpu/instruction_set.h"

namespace troupe {

StreamScope::StreamScope([[maybe_unused]] Placement placement, [[maybe_unused]] StreamRole role) {
#ifdef TROUPE_CUDA
  if (placement.device != DeviceKind::cuda) return;
  stream_.reset_stream(cuda::stream_of(role, static_cast<c10::DeviceIndex>(placement.index)));
#endif
}

StreamScope::~StreamScope() {
  try {
    if (const std::optional<c10::Stream> stream = stream_.current_stream()) finish_queued_work(stream->device());
  } catch (const c10::Error& error) {
    // A kernel's fault stays with the device, so the engine's next call throws it.
    spdlog::error("the GPU has failed: {}", error.what_without_backtrace());
  }
}

ComputeScope::ComputeScope(Placement placement, StreamRole role, bool record_gradients)
    : stream_(placement, role), grad_mode_(record_gradients) {
  if (placement.device != DeviceKind::cuda) lease_.emplace();
  // With the CPU kernels, LibTorch runs only small operations, and its idle threads would spin on the kernels' cores.
  const int threads = cpu_kernels(placement) != nullptr ? 1 : core_share();
  if (at::get_num_threads() != threads) at::set_num_threads(threads);
}

}  // namespace troupe
