#pragma once

#include <span>

#include "engines/distributed/tensor_parallel.h"
#include "engines/ops/common/operands.h"

namespace troupe {

/// Scores some tokens from the output head's logits. Under tensor parallelism each rank has a part of the vocabulary,
/// and all get the same results. `targets` must outlive any backward pass.
struct HeadScores {
  const TensorParallel& tp;
  std::int64_t first_id;  ///< Of this rank's logits.
  std::span<const Target> targets;
  double temperature;

  /// `candidates` is undefined, or holds ids as [rows, width]. The backward pass may write over `logits`.
  [[nodiscard]] TokenScores score(at::Tensor logits, const at::Tensor& candidates) const;

  /// The `count` likeliest among each row's kept ids. `logprobs` are the targets', from `score`.
  [[nodiscard]] Likeliest likeliest(const at::Tensor& logits, const at::Tensor& logprobs, Index count) const;

 private:
  [[nodiscard]] TokenScores score_vocab_parallel(const at::Tensor& logits) const;
  /// As pick_logits, for ids that may be on any rank.
  [[nodiscard]] at::Tensor pick(at::Tensor& logits, const at::Tensor& ids) const;
};

}  // namespace troupe
