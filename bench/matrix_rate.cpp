// Usage: matrix_rate fp32|bf16
// Prints the best matrix rate that LibTorch or our kernels reach on this machine, as one JSON object.

#include <ATen/ops/rand.h>
#include <fmt/format.h>

#include <algorithm>

#include "engines/ops/compute_scope.h"
#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cpu/instruction_set.h"
#include "engines/ops/linear.h"
#include "engines/ops/tensor_options.h"
#include "engines/support/memory.h"
#include "engines/support/stopwatch.h"

namespace troupe {
namespace {

double best_gflops(const std::string& kernels, Placement placement) {
  select_kernels(kernels);
  const ComputeScope scope(placement, StreamRole::policy);
  const at::TensorOptions options = tensor_options(placement);
  double best = 0;
  for (const auto& [rows, in, out] : {std::tuple{96, 576, 3072}, {1152, 576, 3072}, {2048, 2048, 2048}}) {
    const at::Tensor input = at::rand({rows, in}, options);
    const LinearWeights layer = cpu::narrowed(cpu::packed({.weight = at::rand({out, in}, options)}, placement.dtype));
    const double work = 2e-9 * rows * in * out;
    for (int trial = 0; trial < 5; ++trial) {
      const Stopwatch watch;
      double done = 0;
      while (done < 20) {
        linear(input, layer);
        done += work;
      }
      best = std::max(best, done / watch.seconds());
    }
  }
  return best;
}

}  // namespace
}  // namespace troupe

int main(int count, char** arguments) try {
  const bool bf16 = count > 1 && std::string_view(arguments[1]) == "bf16";
  const troupe::Placement placement{.dtype = bf16 ? troupe::ComputeType::bf16 : troupe::ComputeType::fp32};
  troupe::keep_freed_memory();
  const std::string kernels = troupe::selected_kernels();
  const double ours = troupe::best_gflops(kernels, placement);
  const double libtorch = troupe::best_gflops("plain", placement);
  fmt::println(R"({{"best_gflops": {:.1f}, "kernels": "{}", "kernels_gflops": {:.1f}, "libtorch_gflops": {:.1f}}})",
               std::max(ours, libtorch), kernels, ours, libtorch);
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
