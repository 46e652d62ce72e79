#pragma once

#include <memory>

#include "engines/distributed/group_rank.h"
#include "engines/weights/adapter_layout.h"

/// What one rank holds of a model. A share has the modules of the whole, whose slots are pieces of the whole's.
namespace troupe {

struct Sharding {
  /// A team splits the heads, the MLP and the vocabulary: by rows where a branch widens, by columns where it narrows.
  GroupRank tp;
  /// Teams split the rows of each of those matrices again, into equal runs of whole panels.
  GroupRank fsdp;

  [[nodiscard]] bool is_whole() const { return tp.size == 1 && fsdp.size == 1; }
};

/// These give the layout itself if it is not split.
std::shared_ptr<const TensorLayout> shard_of(const std::shared_ptr<const ModelLayout>& model, Sharding sharding);

/// An adapter is small, so every team has all of it.
std::shared_ptr<const AdapterLayout> shard_of(const ModelLayout& model,
                                              const std::shared_ptr<const AdapterLayout>& adapter, Sharding sharding);

}  // namespace troupe
