#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <span>

#include "engines/ops/dispatch.h"
#include "engines/ops/thread_pool.h"

/// Every operation has a plain LibTorch form that runs anywhere, and a faster twin for fp32 on a CPU.
namespace troupe {

/// The routines for the twin, or null if the plain form must run. Twins expect contiguous tensors.
inline const CpuKernels* cpu_kernels_for(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat ? cpu_kernels() : nullptr;
}

inline float* floats(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<float>() : nullptr;
}

inline std::span<float> row_of(const at::Tensor& matrix, Index row) {
  return {floats(matrix) + row * matrix.size(1), static_cast<std::size_t>(matrix.size(1))};
}

/// How many rows of `width` floats are worth a task of their own.
inline Index rows_per_task(Index width) {
  return std::max<Index>(1, 32768 / width);
}

/// Calls body(row) for each row of `matrix`, `rows_per_task` to a task.
template <class Body>
void for_each_row(const at::Tensor& matrix, const Body& body) {
  parallel_ranges(matrix.size(0), rows_per_task(matrix.size(1)), [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) body(row);
  });
}

/// A 1-D copy of `values` on `device`. It does not wait for a GPU.
at::Tensor to_tensor(std::span<const std::int64_t> values, at::Device device);
at::Tensor to_tensor(std::span<const std::int32_t> values, at::Device device);
at::Tensor to_tensor(std::span<const float> values, at::Device device);
at::Tensor to_tensor(std::span<const double> values, at::Device device);

/// Adds the rows of `matrix` to `sum`, in an order that does not depend on the threads.
void add_rows(const CpuKernels& kernels, const at::Tensor& matrix, float* sum);

}  // namespace troupe
