#pragma once

#include <c10/core/GradMode.h>

#include "engines/kernels/cores.h"

namespace troupe {

/// Wraps each slice of an engine's work: it takes a core, and fits LibTorch's own threads into the budget.
class ComputeScope {
 public:
  explicit ComputeScope(bool record_gradients = false);

 private:
  CoreLease lease_;
  c10::AutoGradMode grad_mode_;
};

}  // namespace troupe
