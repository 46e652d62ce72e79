#pragma once

#include "engines/kernels/buffer.h"
#include "engines/kernels/routines.h"

/// Threaded fp32 products. A row of the result depends neither on the other rows nor on the number of threads, and
/// is the same whether or not the right side was packed beforehand.
namespace troupe {

/// A matrix with contiguous rows or contiguous columns.
struct MatrixView {
  Strided<const float> at;
  Index rows = 0;
  Index columns = 0;

  [[nodiscard]] MatrixView transposed() const {
    return {.at = {.data = at.data, .row_step = at.column_step, .column_step = at.row_step},
            .rows = columns,
            .columns = rows};
  }

  [[nodiscard]] Strided<const float> from(Index row, Index column) const {
    Strided<const float> result = at;
    result.data += row * at.row_step + column * at.column_step;
    return result;
  }
};

/// A right side in the order that the product reads it, for weights that serve many small batches.
class PackedMatrix {
 public:
  PackedMatrix(const Routines& routines, const MatrixView& source);

  /// A copy in 8 bits, with a scale for each column of each slab.
  [[nodiscard]] PackedMatrix quantized() const;

  [[nodiscard]] bool is_quantized() const { return is_quantized_; }
  [[nodiscard]] const Routines& routines() const { return *routines_; }
  [[nodiscard]] Index depth() const { return depth_; }
  [[nodiscard]] Index columns() const { return columns_; }

  /// Not for a quantised matrix.
  void copy_column(Index column, float* out) const;

  /// The panels from `column` on, of the slab that starts at row `k`.
  [[nodiscard]] const float* panels(Index k, Index column) const { return values_.data() + offset(k, column); }

 private:
  PackedMatrix(const Routines& routines, Index depth, Index columns, bool is_quantized);

  /// Calls fill(slab, first column, columns, panels) in parallel.
  template <class Fill>
  void fill_panels(const Fill& fill);

  [[nodiscard]] Index offset(Index k, Index column) const;

  const Routines* routines_;
  Index depth_;
  Index columns_;
  bool is_quantized_;
  Buffer values_;
};

/// A dense, row-major result.
struct ProductOutput {
  float* data = nullptr;
  bool accumulate = false;
  const float* bias = nullptr;  ///< Added to each row, unless accumulating.
};

void multiply(const Routines& routines, const MatrixView& left, const MatrixView& right, const ProductOutput& out);
/// `left` has contiguous rows.
void multiply(const MatrixView& left, const PackedMatrix& right, const ProductOutput& out);

}  // namespace troupe
