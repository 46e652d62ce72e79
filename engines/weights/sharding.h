#pragma once

#include <memory>

#include "engines/distributed/group_rank.h"
#include "engines/weights/adapter_layout.h"

/// What one rank holds of a model. A shard has the same modules as the whole model, and its slots are pieces of the
/// whole model's.
namespace troupe {

struct Sharding {
  /// Tensor parallelism splits the heads, the MLP and the vocabulary: a column-parallel matrix [out, in] by its rows,
  /// and a row-parallel one by its columns.
  GroupRank tp;
  /// FSDP splits the rows of each rank's matrices again, into equal runs that are a multiple of `panel_width`.
  GroupRank fsdp;

  [[nodiscard]] bool is_whole() const { return tp.size == 1 && fsdp.size == 1; }
};

/// These give the layout itself if it is not split.
std::shared_ptr<const TensorLayout> shard_of(const std::shared_ptr<const ModelLayout>& model, Sharding sharding);

/// An adapter is small, so FSDP does not shard it.
std::shared_ptr<const AdapterLayout> shard_of(const ModelLayout& model,
                                              const std::shared_ptr<const AdapterLayout>& adapter, Sharding sharding);

}  // namespace troupe
