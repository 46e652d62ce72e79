#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/GradMode.h>

#include <optional>

#include "engines/devices/placement.h"
#include "engines/ops/cpu/thread_pool.h"

namespace troupe {

/// Wraps each unit of an engine's work. On a CPU it leases a core, and fits LibTorch's own threads into the core
/// budget. On a GPU it makes that GPU the thread's current device.
class ComputeScope {
 public:
  explicit ComputeScope(Placement placement, bool record_gradients = false);
  /// For fp32 on the CPU.
  explicit ComputeScope(bool record_gradients = false) : ComputeScope(Placement{}, record_gradients) {}

 private:
  std::optional<CoreLease> lease_;
  c10::OptionalDeviceGuard device_;
  c10::AutoGradMode grad_mode_;
};

}  // namespace troupe
