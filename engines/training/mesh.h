#pragma once

#include <cstdint>
#include <memory>

#include "engines/distributed/rank_group.h"
#include "engines/weights/sharding.h"

namespace troupe {

/// Whether the data-parallel ranks replicate the model (DDP), or shard its matrices (FSDP).
enum class DataParallel : std::uint8_t { ddp, fsdp };

/// A trainer's ranks as a 2-D mesh. Consecutive ranks form a tensor-parallel group, which splits each layer and
/// computes one batch. The ranks with the same index in those groups form a data-parallel group. A group that would
/// have one member is null.
struct Mesh {
  /// Waits for the other ranks. Throws InputError if `tp_size` does not divide their number.
  Mesh(const std::shared_ptr<RankGroup>& ranks, std::int64_t tp_size, DataParallel data_parallel);

  std::shared_ptr<RankGroup> all;
  std::shared_ptr<RankGroup> tp_group;
  std::shared_ptr<RankGroup> dp_group;
  Sharding sharding;

  [[nodiscard]] bool shards() const { return sharding.fsdp.size > 1; }

  /// The ranks whose shards make up one model.
  [[nodiscard]] RankGroup* holders() const { return shards() ? all.get() : tp_group.get(); }

  /// The ranks that have a copy of a tensor, and so must sum its gradient.
  [[nodiscard]] RankGroup* copies(ShardSpec shard) const;
};

/// All-reduces of one number. They wait for the other ranks, if there are any.
std::int64_t largest(RankGroup* ranks, std::int64_t own);
double summed(RankGroup* ranks, double own);
bool all_agree(RankGroup* ranks, std::int64_t own);

}  // namespace troupe
