#include "engines/ops/compute_scope.h"

#include <ATen/Parallel.h>

#include "engines/ops/cpu/instruction_set.h"

namespace troupe {

ComputeScope::ComputeScope(Placement placement, bool record_gradients) : grad_mode_(record_gradients) {
  if (placement.device == DeviceKind::cuda) {
    device_.reset_device(c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(placement.index)));
  } else {
    lease_.emplace();
  }
  const bool runs_cpu_kernels =
      placement.device == DeviceKind::cpu && placement.dtype == ComputeType::fp32 && cpu_kernels() != nullptr;
  // With the CPU kernels, LibTorch runs only small operations, and its idle threads would spin on the kernels' cores.
  const int threads = runs_cpu_kernels ? 1 : core_share();
  if (at::get_num_threads() != threads) at::set_num_threads(threads);
}

}  // namespace troupe
