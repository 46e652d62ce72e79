#pragma once

#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

#include "engines/model/router_tables.h"
#include "engines/ops/common/basics.h"

namespace troupe {

struct Rope;

/// PackedTokens after their copy to the device, as the forward pass takes them. Transformer::prepare fills it in.
struct DeviceBatch {
  at::Device device = at::kCPU;
  Index rows = 0;
  Index outputs = 0;
  at::Tensor ids;           ///< Under tensor parallelism, within this rank's part of the vocabulary.
  at::Tensor is_own_id;     ///< [rows, 1], under tensor parallelism: 1 where the id is in that part, and otherwise 0.
  at::Tensor positions;     ///< Only for learned positions.
  at::Tensor output_rows;   ///< Undefined if every row is an output, in order.
  at::Tensor query_scales;  ///< [rows, 1], in a model that sharpens attention at late positions.
  std::vector<std::pair<const Rope*, at::Tensor>> rope_cos_sin;  ///< For each RoPE that a layer uses.
  RouterTables router;

  /// Takes the values of a batch of the same sizes. Every tensor keeps its address, as a CUDA graph needs.
  void copy_from(const DeviceBatch& other) const {
    for (const auto member : {&DeviceBatch::ids, &DeviceBatch::is_own_id, &DeviceBatch::positions,
                              &DeviceBatch::output_rows, &DeviceBatch::query_scales}) {
      if ((this->*member).defined()) (this->*member).copy_(other.*member);
    }
    for (const auto& [rope, cos_sin] : rope_cos_sin) cos_sin.copy_(other.cos_sin_of(rope));
  }

  /// Undefined if there is none for `rope`.
  [[nodiscard]] at::Tensor cos_sin_of(const Rope* rope) const {
    for (const auto& [known, cos_sin] : rope_cos_sin) {
      if (known == rope) return cos_sin;
    }
    return {};
  }
};

}  // namespace troupe
