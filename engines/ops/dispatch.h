#pragma once

#include <string>
#include <vector>

#include "engines/ops/cpu_kernels.h"

namespace troupe {

/// The kernels that this processor can run, best first. The last is always "plain": LibTorch's own operators.
std::vector<std::string> supported_kernels();

/// Overrides TROUPE_KERNELS, which overrides the best supported. Engines must be made afterwards. Throws InputError.
void select_kernels(const std::string& name);

std::string selected_kernels();

/// Null on the plain path.
const CpuKernels* cpu_kernels();

}  // namespace troupe
