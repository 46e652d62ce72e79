#include "engines/kernels/dispatch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <atomic>
#include <cstdlib>

#include "engines/support/error.h"

namespace troupe {
namespace {

std::vector<const Routines*> supported_routines() {
  std::vector<const Routines*> result;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")) result.push_back(&avx512::routines);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) result.push_back(&avx2::routines);
#endif
  result.push_back(nullptr);
  return result;
}

std::string name_of(const Routines* routines) {
  return routines != nullptr ? routines->name : "plain";
}

const Routines* find_routines(const std::string& name) {
  for (const Routines* routines : supported_routines()) {
    if (name.empty() || name == name_of(routines)) return routines;
  }
  throw InputError(fmt::format("TROUPE_KERNELS: this processor has no '{}' kernels; unset it, or choose from: {}", name,
                               fmt::join(supported_kernels(), ", ")));
}

std::atomic<const Routines*>& selection() {
  static std::atomic<const Routines*> routines = [] {
    const char* const name = std::getenv("TROUPE_KERNELS");
    return find_routines(name != nullptr ? name : "");
  }();
  return routines;
}

}  // namespace

std::vector<std::string> supported_kernels() {
  std::vector<std::string> names;
  for (const Routines* routines : supported_routines()) names.push_back(name_of(routines));
  return names;
}

void select_kernels(const std::string& name) {
  selection() = find_routines(name);
}

std::string selected_kernels() {
  return name_of(cpu_routines());
}

const Routines* cpu_routines() {
  return selection();
}

}  // namespace troupe
