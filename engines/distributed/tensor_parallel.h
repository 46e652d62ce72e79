#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

#include "engines/distributed/group_rank.h"
#include "engines/distributed/rank_group.h"

namespace troupe {

/// How tensor-parallel ranks hold the residual stream between their sharded projections. `split` is sequence
/// parallelism: each rank has an equal part of the rows, the last padded with zeros. `whole` gives every rank all rows,
/// which takes half the collectives but supports no backward pass.
enum class ResidualRows : std::uint8_t { split, whole };

/// The differentiable collectives of tensor parallelism. In a group of one rank they do nothing. A parameter that all
/// ranks replicate gets a partial gradient on each, which must be summed over the group.
class TensorParallel {
 public:
  TensorParallel() = default;
  TensorParallel(std::shared_ptr<RankGroup> tp_group, ResidualRows rows);

  [[nodiscard]] GroupRank place() const { return place_; }
  [[nodiscard]] bool is_alone() const { return place_.size == 1; }

  /// Takes this rank's rows of the residual stream from a matrix that every rank has whole.
  [[nodiscard]] at::Tensor own_rows(const at::Tensor& all) const;

  /// All-gathers the residual stream's `rows`.
  [[nodiscard]] at::Tensor gather_rows(const at::Tensor& own, std::int64_t rows) const;

  /// Reduce-scatter: sums the ranks' matrices, and returns this rank's rows of the residual stream.
  [[nodiscard]] at::Tensor scatter_sum(const at::Tensor& partial) const;

  /// All-reduce, for a sum that every rank then uses in the same way. The gradient passes through unchanged.
  [[nodiscard]] at::Tensor sum(const at::Tensor& partial) const;

  /// All-reduce, for a sum that each rank then uses on its own shard. So the gradient is summed too.
  [[nodiscard]] at::Tensor sum_for_shards(const at::Tensor& partial) const;

  /// These two have no gradient.
  [[nodiscard]] at::Tensor max(const at::Tensor& own) const;
  [[nodiscard]] at::Tensor gather_columns(const at::Tensor& own, std::int64_t columns) const;

 private:
  [[nodiscard]] at::Tensor padded(const at::Tensor& matrix) const;
  [[nodiscard]] at::Tensor gathered(const at::Tensor& own, std::int64_t rows) const;
  [[nodiscard]] at::Tensor scattered(const at::Tensor& partial) const;
  [[nodiscard]] at::Tensor reduced(const at::Tensor& own, Reduction reduction) const;

  std::shared_ptr<RankGroup> tp_group_;
  GroupRank place_;
  bool splits_rows_ = false;
};

}  // namespace troupe
