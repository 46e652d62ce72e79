#pragma once

#include <functional>

namespace troupe::testing {

/// A CUDA graph on the host. It records the ATen calls and kernels of `work`, with their very arguments, and returns
/// what runs them again. As on a GPU, the capture changes no tensor, gives no usable result, and may not read a value.
std::function<void()> capture_on_host(const std::function<void()>& work);

void run_or_capture(std::function<void()> kernel);

}  // namespace troupe::testing
