// Usage: check_on_host [--real]
// Runs the checks that a GPU gets, with the kernels on the host. The build gives it the sanitizers.

#include <iostream>

#include "engines/ops/checks/checks.h"
#include "engines/ops/cpu/instruction_set.h"
#include "tests/cuda/host/cuda_on_host.h"
#include "tests/cuda/host/host_backend.h"

// NOLINTNEXTLINE(readability-identifier-naming): the sanitizer fixes the name.
extern "C" const char* __asan_default_options() {
  return "detect_leaks=0:detect_stack_use_after_return=0:symbolize=0";  // LibTorch leaks, and fibres have their own
                                                                        // stacks.
}

int main(int argc, char** /*argv*/) {
  using troupe::ComputeType;
  const auto depth = argc > 1 ? troupe::CheckDepth::real : troupe::CheckDepth::quick;
  troupe::select_kernels("plain");
  const troupe::testing::HostBackend backend;
  for (const bool backwards : {false, true}) {
    troupe::cuda::emulation::run_backwards(backwards);
    for (const ComputeType type : {ComputeType::fp32, ComputeType::bf16}) {
      if (depth == troupe::CheckDepth::real && backwards != (type == ComputeType::bf16)) continue;
      for (const troupe::CheckResult& result : troupe::check_operations({.dtype = type}, depth)) {
        std::cout << result.operation << (type == ComputeType::bf16 ? " in bf16: " : " in fp32: ");
        if (!result.failure.empty()) {
          std::cout << "FAILED: " << result.failure << '\n';
          return 1;
        }
        std::cout << result.error << " of the tolerance\n";
      }
    }
  }
}
