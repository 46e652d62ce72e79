#pragma once

#include <c10/core/GradMode.h>
#include <c10/core/StreamGuard.h>

#include <optional>

#include "engines/devices/placement.h"
#include "engines/ops/cpu/thread_pool.h"
#include "engines/ops/cuda/streams.h"

namespace troupe {

/// On a GPU, it makes the role's stream this thread's, and in the end waits on an event for all that was queued. So
/// outside a scope no stream is still writing a tensor that another role is handed, or reading one that it frees.
class StreamScope {
 public:
  StreamScope(Placement placement, StreamRole role);
  ~StreamScope();
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;

 private:
  c10::OptionalStreamGuard stream_;
};

/// Wraps each unit of an engine's work. On a CPU it leases a core, and fits LibTorch's own threads into the core
/// budget. On a GPU it is a StreamScope.
class ComputeScope {
 public:
  ComputeScope(Placement placement, StreamRole role, bool record_gradients = false);
  /// For fp32 on the CPU.
  ComputeScope() : ComputeScope(Placement{}, StreamRole::policy) {}

 private:
  std::optional<CoreLease> lease_;
  StreamScope stream_;
  c10::AutoGradMode grad_mode_;
};

}  // namespace troupe
