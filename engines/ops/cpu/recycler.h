#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace troupe {

/// Keeps the CPU operations' results, and hands each out again once nobody else holds it, so that a loop stops
/// allocating. It is for passes that record no gradients.
class Recycler {
 public:
  /// While it lives, this thread's `new_matrix` draws on `recycler`.
  class Scope {
   public:
    explicit Scope(Recycler& recycler);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Recycler* outer_;
  };

  at::Tensor take(std::int64_t rows, std::int64_t columns);
  void release() { matrices_.clear(); }

 private:
  std::vector<at::Tensor> matrices_;
};

/// An uninitialised fp32 matrix in host memory.
at::Tensor new_matrix(std::int64_t rows, std::int64_t columns);

inline at::Tensor new_matrix_like(const at::Tensor& matrix) {
  return new_matrix(matrix.size(0), matrix.size(1));
}

}  // namespace troupe
