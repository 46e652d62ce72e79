#pragma once

#include <string>
#include <vector>

#include "engines/ops/cpu/cpu_kernels.h"

namespace troupe {

/// The kernels that this processor can run, best first. The last is always "plain": the reference form.
std::vector<std::string> supported_kernels();

/// Overrides TROUPE_KERNELS, which overrides the best supported. Engines must be made afterwards. Throws InputError.
void select_kernels(const std::string& name);

std::string selected_kernels();

/// Null if "plain" is selected.
const CpuKernels* cpu_kernels();

}  // namespace troupe
