#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "engines/ops/common/basics.h"

namespace troupe {

/// The offsets of sequences of different lengths whose queries, and whose keys, lie end to end (cu_seqlens).
class RaggedBatch {
 public:
  struct Bounds {
    std::vector<std::int32_t> starts{0};  ///< Each sequence's start, and then the end of the last.
    at::Tensor on_device;
    Index longest = 0;

    void add(Index length);
    [[nodiscard]] Index total() const { return starts.back(); }
  };

  /// Adds a sequence whose queries are at the positions of its last keys.
  void add(Index queries, Index keys);

  /// Call it after the last `add`.
  void send_to(at::Device device);

  /// Some of the sequences, with offsets that count from the first of them. It uploads nothing.
  [[nodiscard]] RaggedBatch slice(Index first, Index count) const;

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

/// As SplitHeads, with the keys and values side by side: [rows, 2, kv_heads, head_dim].
struct RotatedHeads {
  at::Tensor queries;
  at::Tensor kv;
};

/// Differentiable causal attention within each sequence. `window` is KvSpec's. Gives [queries, heads, head_dim].
using RaggedAttention = at::Tensor (*)(const SplitHeads& heads, const RaggedBatch& batch, Index window);

/// Calls `attend` for at most `most` sequences at a time.
at::Tensor attend_in_slices(RaggedAttention attend, Index most, const SplitHeads& heads, const RaggedBatch& batch,
                            Index window);

}  // namespace troupe
