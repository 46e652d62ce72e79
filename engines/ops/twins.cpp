#include "engines/ops/twins.h"

#include <ATen/ops/empty.h>

namespace troupe {
namespace {

template <class Number>
at::Tensor copy_to(std::span<const Number> values, at::Device device) {
  // A copy from pageable memory would wait for all that the GPU has queued.
  const at::Tensor host =
      at::empty({std::ssize(values)}, at::device(at::kCPU).dtype<Number>().pinned_memory(device.is_cuda()));
  std::ranges::copy(values, host.data_ptr<Number>());
  return host.to(device, host.scalar_type(), /*non_blocking=*/true);
}

}  // namespace

at::Tensor to_tensor(std::span<const std::int64_t> values, at::Device device) {
  return copy_to(values, device);
}

at::Tensor to_tensor(std::span<const std::int32_t> values, at::Device device) {
  return copy_to(values, device);
}

at::Tensor to_tensor(std::span<const float> values, at::Device device) {
  return copy_to(values, device);
}

at::Tensor to_tensor(std::span<const double> values, at::Device device) {
  return copy_to(values, device);
}

void add_rows(const CpuKernels& kernels, const at::Tensor& matrix, float* sum) {
  const Index rows = matrix.size(0);
  const Index width = matrix.size(1);
  const float* const values = floats(matrix);
  parallel_ranges(width, 512, [&](Index begin, Index end) {
    for (Index row = 0; row < rows; ++row) kernels.add(values + row * width + begin, end - begin, sum + begin);
  });
}

}  // namespace troupe
