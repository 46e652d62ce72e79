#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "engines/ops/common/shapes.h"

namespace troupe {

/// What a gated delta net computes from. Its queries, keys and values pass through a causal convolution and SiLU, and
/// queries and keys are scaled to unit length. Each value head then keeps a state S [key_dim, value_dim], and for each
/// token does S <- decay S, and S <- S + key (rate (value - S^T key))^T. It gives S^T query / sqrt(key_dim).
struct DeltaInput {
  DeltaShape shape;
  at::Tensor qkv;    ///< [rows, qkv_width]. Here and in `gates`, the rows may lie apart.
  at::Tensor gates;  ///< [rows, 2 * value_heads]: each head's b, and then its a. The rate is sigmoid(b).
  at::Tensor taps;   ///< The convolution's [qkv_width, conv_taps], flattened. Like the next two, it is in fp32.
  at::Tensor a_log;  ///< The decay is exp(-exp(a_log) softplus(a + dt_bias)).
  at::Tensor dt_bias;
};

/// It is added to the squared length of a query or a key.
inline constexpr float delta_length_eps = 1e-6F;

/// A sequence's state and its last few inputs, in a layout that only the form which made it knows.
using DeltaState = std::vector<at::Tensor>;

struct DeltaOutput {
  at::Tensor values;  ///< [rows, value_width]
  DeltaState state;   ///< After the last segment.
};

/// A batch's segments as trees. Each run starts from the state in which its parent ends, and a root from zeros or from
/// the state of the rows before the batch.
struct RunTree {
  struct Run {
    Index first_row = 0;  ///< Counted from the first segment.
    Index rows = 0;
    std::vector<Index> children;
  };

  explicit RunTree(const std::vector<Segment>& segments);

  std::vector<Run> runs;  ///< One for each segment.
  std::vector<Index> roots;
  bool continues = false;  ///< The first root follows rows that are not in the batch.
};

}  // namespace troupe
