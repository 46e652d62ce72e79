#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "engines/devices/placement.h"

namespace troupe {

/// For activations. With the CPU kernels they are in fp32 whatever the compute type, and each product rounds them.
at::TensorOptions tensor_options(Placement placement);

/// Weights in another type, without a gradient. From fp32 to bf16 they are rounded as `dither_factor` says.
at::Tensor cast_weights(const at::Tensor& weights, at::ScalarType type);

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
