#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "engines/ops/common/basics.h"

namespace troupe {

/// Where sequences of different lengths begin among queries, and among keys, that lie end to end.
class RaggedBatch {
 public:
  struct Bounds {
    std::vector<std::int32_t> starts{0};  ///< And the end of the last.
    at::Tensor on_device;
    Index longest = 0;

    void add(Index length);
    [[nodiscard]] Index total() const { return starts.back(); }
  };

  /// Its queries are those of its last keys.
  void add(Index queries, Index keys);

  /// After the last `add`.
  void send_to(at::Device device);

  [[nodiscard]] Index size() const { return std::ssize(queries_.starts) - 1; }
  [[nodiscard]] const Bounds& queries() const { return queries_; }
  [[nodiscard]] const Bounds& keys() const { return keys_; }

 private:
  Bounds queries_;
  Bounds keys_;
};

/// Each is [rows, heads, head_dim]. Queries and keys have RoPE applied.
struct SplitHeads {
  at::Tensor queries;
  at::Tensor keys;
  at::Tensor values;
  std::optional<double> softmax_scale;  ///< As in HeadShape.
};

/// Differentiable causal attention within each sequence. `window` is KvSpec's. Gives [queries, heads, head_dim].
using RaggedAttention = at::Tensor (*)(const SplitHeads& heads, const RaggedBatch& batch, Index window);

}  // namespace troupe
