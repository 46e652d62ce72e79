#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace troupe {

class QuantizedWeight;
struct LowRank;
struct CpuKernels;

/// The parameters of a projection [out, in], an embedding table or a norm. Whether a matrix is packed decides between
/// the plain form of its operations and their twins.
struct LinearWeights {
  at::Tensor weight;
  at::Tensor bias;  ///< May be undefined.
  /// If set, `weight` holds a PackedWeight of `packed_rows` outputs. So do its gradient and the optimiser's moments,
  /// and a trainer and a generator can share the very same tensor.
  const CpuKernels* packed_by = nullptr;
  std::int64_t packed_rows = 0;
  std::shared_ptr<const QuantizedWeight> quantized;  ///< If there is one, products use it and lookups do not.
  std::shared_ptr<const LowRank> low_rank;           ///< Likewise.

  /// Packs a dense matrix if the CPU kernels can use it, and leaves anything else as it is.
  [[nodiscard]] LinearWeights packed() const;

  /// Adds the 8-bit form of a packed matrix, for inference.
  [[nodiscard]] LinearWeights with_quantized() const;

  [[nodiscard]] std::int64_t rows() const { return packed_by != nullptr ? packed_rows : weight.size(0); }

  /// Some of the weight's rows, dense.
  [[nodiscard]] at::Tensor weight_rows(std::int64_t first, std::int64_t count) const;
};

/// Adds scale * up down to some rows of a weight, without ever forming that product. Its matrices are packed if the
/// weight is.
struct LowRank {
  struct Part {
    LinearWeights up;  ///< [rows, rank]
    std::int64_t first_row = 0;
  };

  LinearWeights down;       ///< [parts * rank, in]: all parts read the same input, so they share one product.
  std::vector<Part> parts;  ///< In order of their rows.
  double scale = 1;

  [[nodiscard]] std::int64_t rank() const { return down.rows() / std::ssize(parts); }
};

/// input[rows, in] weight^T + bias, in the input's type. An input that is cheap to compute again from what is kept
/// anyway can come with `remake_input`, which the backward pass may then call instead of keeping it. Only what requires
/// a gradient gets one, and a parameter's is summed in fp32.
at::Tensor linear(const at::Tensor& input, const LinearWeights& layer,
                  std::function<at::Tensor()> remake_input = nullptr);

/// The table's rows for `ids`.
at::Tensor embed(std::span<const std::int64_t> ids, const LinearWeights& table, at::ScalarType type = at::kFloat);

}  // namespace troupe
