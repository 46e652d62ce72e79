#pragma once

#include <ATen/core/Tensor.h>

namespace troupe {

/// An uninitialised tensor that is large and soon freed. In host memory it is mapped apart from the heap, which never
/// shrinks: smaller blocks would split the hole that it left there, and the next such tensor would need new memory.
at::Tensor transient_tensor(at::IntArrayRef shape, const at::TensorOptions& options);

}  // namespace troupe
