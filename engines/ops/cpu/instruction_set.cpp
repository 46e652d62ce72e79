#include "engines/ops/cpu/instruction_set.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <atomic>
#include <cstdlib>

#include "engines/support/error.h"

namespace troupe {
namespace {

std::vector<const InstructionSet*> usable_kernels() {
  std::vector<const InstructionSet*> result;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")) {
    if (__builtin_cpu_supports("avx512bf16")) result.push_back(&avx512_bf16::kernels);
    result.push_back(&avx512::kernels);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) result.push_back(&avx2::kernels);
#endif
  result.push_back(nullptr);
  return result;
}

std::string name_of(const InstructionSet* kernels) {
  return kernels != nullptr ? kernels->fp32.name : "plain";
}

const InstructionSet* find_kernels(const std::string& name) {
  for (const InstructionSet* kernels : usable_kernels()) {
    if (name.empty() || name == name_of(kernels)) return kernels;
  }
  throw InputError(fmt::format("TROUPE_KERNELS: this processor has no '{}' kernels; unset it, or choose from: {}", name,
                               fmt::join(supported_kernels(), ", ")));
}

std::atomic<const InstructionSet*>& selection() {
  static std::atomic<const InstructionSet*> kernels = [] {
    const char* const name = std::getenv("TROUPE_KERNELS");
    return find_kernels(name != nullptr ? name : "");
  }();
  return kernels;
}

}  // namespace

std::vector<std::string> supported_kernels() {
  std::vector<std::string> names;
  for (const InstructionSet* kernels : usable_kernels()) names.push_back(name_of(kernels));
  return names;
}

void select_kernels(const std::string& name) {
  selection() = find_kernels(name);
}

std::string selected_kernels() {
  return name_of(selection());
}

bool bf16_is_faster() {
#ifdef __x86_64__
  // Intel's speed in bf16 is in AMX, which the kernels do not use.
  return selection() == &avx512_bf16::kernels && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

const CpuKernels* cpu_kernels(ComputeType type) {
  const InstructionSet* const kernels = selection();
  if (kernels == nullptr) return nullptr;
  return type == ComputeType::bf16 ? &kernels->bf16 : &kernels->fp32;
}

const CpuKernels* cpu_kernels(Placement placement) {
  return placement.device == DeviceKind::cpu ? cpu_kernels(placement.dtype) : nullptr;
}

}  // namespace troupe
