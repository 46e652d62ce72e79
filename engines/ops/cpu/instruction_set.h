#pragma once

#include <string>
#include <vector>

#include "engines/devices/placement.h"
#include "engines/ops/cpu/cpu_kernels.h"

namespace troupe {

/// The kernels that this processor can run, best first. The last is always "plain": the reference form.
std::vector<std::string> supported_kernels();

/// Overrides TROUPE_KERNELS, which overrides the best supported. Engines must be made afterwards. Throws InputError.
void select_kernels(const std::string& name);

std::string selected_kernels();

/// Whether the selected kernels are known to multiply bf16 faster than fp32.
bool bf16_is_faster();

/// Null if "plain" is selected.
const CpuKernels* cpu_kernels(ComputeType type = ComputeType::fp32);
/// Also null if the placement is not on a CPU.
const CpuKernels* cpu_kernels(Placement placement);

}  // namespace troupe
