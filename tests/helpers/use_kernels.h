#pragma once

#include <string>

#include "engines/ops/cpu/instruction_set.h"

namespace troupe::testing {

/// Selects kernels by name until the end of the scope.
class UseKernels {
 public:
  explicit UseKernels(const std::string& name) { select_kernels(name); }
  ~UseKernels() { select_kernels(before_); }
  UseKernels(const UseKernels&) = delete;
  UseKernels& operator=(const UseKernels&) = delete;

 private:
  std::string before_ = selected_kernels();
};

}  // namespace troupe::testing
