#include "engines/ops/common/tensors.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>

#include "engines/ops/common/weight_rounding.h"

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

c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

void finish_queued_work(at::Device device) {
  if (!device.is_cuda()) return;
  c10::Event done(device.type());
  done.record(current_stream(device));
  done.synchronize();
}

at::Tensor cast_weights(const at::Tensor& weights, at::ScalarType type) {
  return cast_part(weights, weights, type);
}

at::Tensor cast_part(const at::Tensor& part, const at::Tensor& weights, at::ScalarType type) {
  const at::Tensor values = part.detach();
  if (values.scalar_type() != at::kFloat || type != at::kBFloat16) return values.to(type);
  // The choice stays on the device, so that nothing waits for it.
  const at::Tensor sample =
      weights.detach().flatten().view(at::kInt).slice(0, 0, std::nullopt, weight_rounding::stride(weights.numel()));
  const at::Tensor spread = weight_rounding::is_spread(weight_rounding::is_midway(sample).sum(), sample.ne(0).sum());
  const at::Tensor bits = values.view(at::kInt);
  const at::Tensor dither = bits.bitwise_right_shift(16).mul_(std::int64_t{dither_factor}).bitwise_and_(0xffff);
  const at::Tensor dithered = dither.add_(bits).bitwise_and_(~0xffff).view(at::kFloat);
  return at::where(spread | values.isnan(), values, dithered).to(type);
}

}  // namespace troupe
