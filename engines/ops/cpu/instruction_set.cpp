#include "engines/ops/cpu/instruction_set.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <atomic>
#include <cstdlib>

#include "engines/support/error.h"

namespace troupe {
namespace {

std::vector<const CpuKernels*> usable_kernels() {
  std::vector<const CpuKernels*> result;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")) result.push_back(&avx512::kernels);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) result.push_back(&avx2::kernels);
#endif
  result.push_back(nullptr);
  return result;
}

std::string name_of(const CpuKernels* kernels) {
  return kernels != nullptr ? kernels->name : "plain";
}

const CpuKernels* find_kernels(const std::string& name) {
  for (const CpuKernels* kernels : usable_kernels()) {
    if (name.empty() || name == name_of(kernels)) return kernels;
  }
  throw InputError(fmt::format("TROUPE_KERNELS: this processor has no '{}' kernels; unset it, or choose from: {}", name,
                               fmt::join(supported_kernels(), ", ")));
}

std::atomic<const CpuKernels*>& selection() {
  static std::atomic<const CpuKernels*> kernels = [] {
    const char* const name = std::getenv("TROUPE_KERNELS");
    return find_kernels(name != nullptr ? name : "");
  }();
  return kernels;
}

}  // namespace

std::vector<std::string> supported_kernels() {
  std::vector<std::string> names;
  for (const CpuKernels* kernels : usable_kernels()) names.push_back(name_of(kernels));
  return names;
}

void select_kernels(const std::string& name) {
  selection() = find_kernels(name);
}

std::string selected_kernels() {
  return name_of(cpu_kernels());
}

const CpuKernels* cpu_kernels() {
  return selection();
}

}  // namespace troupe
