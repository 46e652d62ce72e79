#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <span>

namespace troupe {

class PackedMatrix;

/// The parameters of a projection [out, in], an embedding table or a norm.
struct Affine {
  at::Tensor weight;  ///< Undefined when packed.
  at::Tensor bias;    ///< May be undefined.
  std::shared_ptr<const PackedMatrix> packed;
  std::shared_ptr<const PackedMatrix> quantized;  ///< If there is one, products use it and lookups do not.

  /// A copy for inference. Copying a matrix packs it on the way, where the CPU kernels run.
  [[nodiscard]] Affine frozen() const;

  /// Shares a frozen module's tensors, and adds the 8-bit form if it is a packed matrix.
  [[nodiscard]] Affine with_quantized() const;

  /// Some of the weight's rows, packed or not.
  [[nodiscard]] at::Tensor weight_rows(std::int64_t first, std::int64_t count) const;
};

/// input[rows, in] weight^T + bias.
at::Tensor linear(const at::Tensor& input, const Affine& layer);

/// The table's rows for `ids`.
at::Tensor embed(std::span<const std::int64_t> ids, const Affine& table);

}  // namespace troupe
