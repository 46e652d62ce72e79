#include "engines/ops/cpu/recycler.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

thread_local Recycler* current = nullptr;

at::Tensor allocate(std::int64_t rows, std::int64_t columns) {
  return at::empty({rows, columns}, at::device(at::kCPU).dtype(at::kFloat));
}

}  // namespace

Recycler::Scope::Scope(Recycler& recycler) : outer_(std::exchange(current, &recycler)) {}

Recycler::Scope::~Scope() {
  current = outer_;
}

at::Tensor Recycler::take(std::int64_t rows, std::int64_t columns) {
  // A view holds the storage, and not the tensor.
  const auto free = std::ranges::find_if(matrices_, [columns](const at::Tensor& matrix) {
    return matrix.use_count() == 1 && matrix.size(1) == columns && matrix.storage().unique();
  });
  if (free == matrices_.end()) return matrices_.emplace_back(allocate(rows, columns));
  if (std::cmp_less(free->storage().nbytes() / sizeof(float), rows * columns)) *free = allocate(rows, columns);
  free->unsafeGetTensorImpl()->set_sizes_contiguous({rows, columns});
  return *free;
}

at::Tensor new_matrix(std::int64_t rows, std::int64_t columns) {
  return current != nullptr ? current->take(rows, columns) : allocate(rows, columns);
}

}  // namespace troupe
