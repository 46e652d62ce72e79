#pragma once

#include "engines/ops/common/operands.h"
#include "engines/ops/cpu/matrix_product.h"

namespace troupe::cpu {

/// A packed matrix that holds several experts' projections one below the other, with its LoRA update. Threads may work
/// on different experts at once.
class ExpertMatrix {
 public:
  /// With `trains`, it makes the gradients that `backward` adds to.
  ExpertMatrix(const LinearWeights& layer, Index experts, bool trains = false);

  [[nodiscard]] Index outputs() const { return base_.outputs; }

  void forward(Index expert, const Matrix& input, const Matrix& out) const;

  /// Adds to the gradients of the weights that train, and writes that of the input.
  void backward(Index expert, const Matrix& input, const Matrix& d_out, const Matrix& d_input) const;

 private:
  /// An expert need not begin at a panel's first lane. Its products then also cover the lanes before it.
  struct Stack {
    Stack() = default;
    Stack(const LinearWeights& layer, Index experts, bool trains);

    [[nodiscard]] Index lanes_before(Index expert) const { return expert * outputs % panel_width; }
    [[nodiscard]] PackedWeight panels_of(Index expert, const PackedWeight& all) const;

    void forward(Index expert, const Matrix& input, const Matrix& out, Into into) const;
    void backward(Index expert, const Matrix& input, const Matrix& d_out, const Matrix& d_input, Into into) const;

    const CpuKernels* kernels = nullptr;
    PackedWeight weight;
    PackedWeight gradient;  ///< Without data, unless the weight trains.
    const QuantizedWeight* quantized = nullptr;
    Index outputs = 0;
    Index inputs = 0;
  };

  /// scale * input down^T, in a buffer of this thread's.
  [[nodiscard]] Matrix narrowed(Index expert, const Matrix& input) const;

  Stack base_;
  Stack down_;
  Stack up_;
  float scale_ = 0;
};

}  // namespace troupe::cpu
