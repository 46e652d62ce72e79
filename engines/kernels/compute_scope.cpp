#include "engines/kernels/compute_scope.h"

#include <ATen/Parallel.h>

#include "engines/kernels/dispatch.h"

namespace troupe {

ComputeScope::ComputeScope(Placement placement, bool record_gradients) : grad_mode_(record_gradients) {
  if (placement.device == DeviceKind::cuda) {
    device_.reset_device(c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(placement.index)));
  } else {
    lease_.emplace();
  }
  const bool runs_twins =
      placement.device == DeviceKind::cpu && placement.dtype == ComputeType::fp32 && cpu_routines() != nullptr;
  // Beside the kernels LibTorch does only small things, and its idle threads would spin on the kernels' cores.
  const int threads = runs_twins ? 1 : core_share();
  if (at::get_num_threads() != threads) at::set_num_threads(threads);
}

}  // namespace troupe
