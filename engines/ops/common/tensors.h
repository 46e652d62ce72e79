#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "engines/devices/placement.h"

namespace troupe {

/// Weights in another type, without a gradient. From fp32 to bf16 they are rounded as weight_rounding.h says.
at::Tensor cast_weights(const at::Tensor& weights, at::ScalarType type);
/// What that makes of `part`, which was taken from `weights`.
at::Tensor cast_part(const at::Tensor& part, const at::Tensor& weights, at::ScalarType type);

inline float* floats(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<float>() : nullptr;
}

/// This thread's stream for the device. A CPU has one that does nothing.
c10::Stream current_stream(at::Device device);

/// Waits until the device has done all that is on this thread's stream.
void finish_queued_work(at::Device device);

/// A 1-D copy of `values` on `device`. It does not wait for a GPU.
at::Tensor to_tensor(std::span<const std::int64_t> values, at::Device device);
at::Tensor to_tensor(std::span<const std::int32_t> values, at::Device device);
at::Tensor to_tensor(std::span<const float> values, at::Device device);
at::Tensor to_tensor(std::span<const double> values, at::Device device);

}  // namespace troupe
