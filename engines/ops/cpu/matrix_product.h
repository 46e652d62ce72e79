#pragma once

#include "engines/ops/cpu/buffer.h"
#include "engines/ops/cpu/cpu_kernels.h"

/// The threaded products of a projection and of its backward pass, in the type of the weight's kernels. A row of a
/// result depends neither on the other rows nor on the number of threads.
namespace troupe {

/// Row-major.
struct Matrix {
  float* data = nullptr;
  Index rows = 0;
  Index columns = 0;
  Index row_step = columns;

  [[nodiscard]] float* row(Index index) const { return data + index * row_step; }

  [[nodiscard]] Matrix some_columns(Index first, Index count) const {
    return {.data = data + first, .rows = rows, .columns = count, .row_step = row_step};
  }
};

inline Matrix matrix_in(Buffer& buffer, Index rows, Index columns) {
  return {.data = buffer.reserve(rows * columns), .rows = rows, .columns = columns};
}

/// Whether a product replaces what its result held, or is added to it.
enum class Into : std::uint8_t { replace, add };

/// A weight [outputs, inputs], or its gradient, stored as [panels, inputs, panel_width] and padded with zeros. That is
/// the order in which a small batch reads it from memory fastest.
struct PackedWeight {
  const CpuKernels* kernels = nullptr;
  float* data = nullptr;
  Index outputs = 0;
  Index inputs = 0;
  /// In place of `data`, for a weight in 16 bits that does not train. Products give the same bits as with its fp32
  /// form.
  const std::uint16_t* halves = nullptr;
  bool fp16 = false;  ///< The halves are fp16, and not bf16.

  [[nodiscard]] Index offset(Index output, Index input) const {
    const Index lane = output % panel_width;
    return (output - lane) * inputs + input * panel_width + lane;
  }

  /// Only for `data`.
  [[nodiscard]] float* at(Index output, Index input) const { return data + offset(output, input); }

  /// Some inputs of the panel that begins at `output`, in fp32: in place, or else widened into `buffer`.
  [[nodiscard]] const float* panel(Index output, Index input, Index count, Buffer& buffer) const;

  /// The outputs from `first` on, which must begin a panel.
  [[nodiscard]] PackedWeight some_outputs(Index first, Index count) const;
};

void pack_weight(const Matrix& dense, const PackedWeight& packed);

/// out = input weight^T + bias, which may be null.
void project(const Matrix& input, const PackedWeight& weight, const float* bias, const Matrix& out,
             Into into = Into::replace);

/// d_input = d_out weight
void project_back(const Matrix& d_out, const PackedWeight& weight, const Matrix& d_input, Into into = Into::replace);

/// gradient += d_out^T input
void add_weight_gradient(const Matrix& d_out, const Matrix& input, const PackedWeight& gradient);

}  // namespace troupe
