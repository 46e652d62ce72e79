#include "engines/kernels/compute_scope.h"

#include <ATen/Parallel.h>

#include "engines/kernels/dispatch.h"

namespace troupe {

ComputeScope::ComputeScope(bool record_gradients) : grad_mode_(record_gradients) {
  // Beside the kernels LibTorch does only small things, and its idle threads would spin on the kernels' cores.
  const int threads = cpu_routines() != nullptr ? 1 : core_share();
  if (at::get_num_threads() != threads) at::set_num_threads(threads);
}

}  // namespace troupe
