#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

#include "engines/distributed/group_rank.h"
#include "engines/distributed/rank_group.h"

namespace troupe {

/// What lies between a team's split products. `split` is sequence parallelism: each rank has an equal share of the
/// rows, the last padded with zeros. `whole` gives every rank all rows, with half the collectives and no backward pass.
enum class StreamRows : std::uint8_t { split, whole };

/// The differentiable collectives of a team that splits each layer. For a rank that is alone, all of them do nothing.
/// Ranks give partial gradients to whatever they all hold, which must be summed over the team.
class TensorParallel {
 public:
  TensorParallel() = default;
  TensorParallel(std::shared_ptr<RankGroup> tp_group, StreamRows rows);

  [[nodiscard]] GroupRank place() const { return place_; }
  [[nodiscard]] bool is_alone() const { return place_.size == 1; }

  /// This rank's rows of the stream, of a matrix that all ranks have.
  [[nodiscard]] at::Tensor own_rows(const at::Tensor& all) const;

  /// All `rows` of the stream.
  [[nodiscard]] at::Tensor gather_rows(const at::Tensor& own, std::int64_t rows) const;

  /// This rank's rows of the stream, of the sum of the ranks' matrices.
  [[nodiscard]] at::Tensor scatter_sum(const at::Tensor& partial) const;

  /// For a result from which every rank goes on in the same way.
  [[nodiscard]] at::Tensor sum(const at::Tensor& partial) const;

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
