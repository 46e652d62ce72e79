#pragma once

#include "engines/ops/cpu/matrix_product.h"

namespace troupe {

/// A weight in int8, with a scale for each output in each slab of inputs.
class QuantizedWeight {
 public:
  explicit QuantizedWeight(const PackedWeight& weight);

  /// `out` gets the outputs from `first_output` on, which must start a panel.
  void project(const Matrix& input, const float* bias, const Matrix& out, Index first_output = 0) const;

 private:
  /// The slab that starts at `input`, of the panel that starts at `output`.
  [[nodiscard]] float* panel(Index output, Index input) const;

  const CpuKernels* kernels_;
  Index slab_depth_;
  Index slabs_;
  Index panel_floats_;
  Buffer values_;
};

}  // namespace troupe
