#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engines/devices/placement.h"

/// Compares the operations that a device would run with the reference form, computed on the CPU in fp32.
namespace troupe {

/// `quick` has small and ragged shapes, `real` those of Qwen2.5-1.5B, and `timed` also measures rates on those.
enum class CheckDepth : std::uint8_t { quick, real, timed };

struct CheckResult {
  std::string operation;
  double error = 0;     ///< The worst row's, as a share of what is tolerated.
  std::string failure;  ///< Empty if the operation passed.
  double seconds = 0;   ///< For one call, with its backward pass if it has one.
  double bytes = 0;     ///< The least that such a call must move, unless it is bound by `flops`.
  double flops = 0;
};

/// On a GPU it checks each fused operation that the build has, and then allows those that passed. No engine may be
/// computing on that device meanwhile.
std::vector<CheckResult> check_operations(Placement placement, CheckDepth depth);

/// Makes the quick check of a GPU, unless this process has, and logs what failed. An engine calls it before it
/// computes.
void check_fused_operations(Placement placement);

}  // namespace troupe
