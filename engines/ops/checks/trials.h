#pragma once

#include <functional>
#include <span>

#include "engines/ops/common/autograd.h"
#include "engines/ops/cuda/backend.h"

namespace troupe::checks {

/// The sizes and variants on which each operation is tried.
struct Shape {
  Index rows = 0;     ///< Of a micro-batch.
  Index outputs = 0;  ///< Rows of logits.
  Index hidden = 0;
  Index intermediate = 0;
  Index vocabulary = 0;
  HeadShape heads;
  Index rotated_dims = 0;
  Index groups = 0;  ///< Of a decode step. Each has a prompt and eight responses.
  Index prompt = 0;
  Index response = 0;
  Index window = 0;
  bool interleaved = false;
  bool qk_norm = false;
  bool zero_centered = false;
  Activation activation = Activation::swiglu;
};

/// One side of a comparison. Both get the same values, which bf16 holds exactly.
struct Side {
  at::TensorOptions options;
  bool is_reference = false;

  /// Normally distributed, in the compute type.
  [[nodiscard]] at::Tensor values(at::IntArrayRef sizes, std::uint64_t seed) const;
  /// The same in fp32.
  [[nodiscard]] at::Tensor parameter(at::IntArrayRef sizes, std::uint64_t seed) const;
};

struct Trial {
  std::function<Tensors()> run;
  std::size_t precise_results = 0;  ///< So many of the first are held to fp32's tolerance in any type.
  double bytes = 0;
  double flops = 0;
};

struct Check {
  cuda::Fused operation;
  const char* name;
  Trial (*prepare)(const Side&, const Shape&);
  bool for_gpus = false;  ///< A CPU has no such operation, or checks it under another name.
};

std::span<const Check> all_checks();

}  // namespace troupe::checks
