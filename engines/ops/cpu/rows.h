#pragma once

#include <algorithm>
#include <span>

#include "engines/ops/common/tensors.h"
#include "engines/ops/cpu/cpu_kernels.h"
#include "engines/ops/cpu/thread_pool.h"

/// How the operations walk a matrix row by row, on the thread pool.
namespace troupe::cpu {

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

/// Adds the rows of `matrix` to `sum`, in an order that does not depend on the threads.
inline void add_rows(const CpuKernels& kernels, const at::Tensor& matrix, float* sum) {
  const Index rows = matrix.size(0);
  const Index width = matrix.size(1);
  const float* const values = floats(matrix);
  parallel_ranges(width, 512, [&](Index begin, Index end) {
    for (Index row = 0; row < rows; ++row) kernels.add(values + row * width + begin, end - begin, sum + begin);
  });
}

}  // namespace troupe::cpu
