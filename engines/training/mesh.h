#pragma once

#include <cstdint>
#include <memory>

#include "engines/distributed/rank_group.h"
#include "engines/weights/sharding.h"

namespace troupe {

/// Whether every team has the whole model, or the teams split its matrices between them.
enum class DataParallel : std::uint8_t { ddp, fsdp };

/// A trainer's ranks as a grid. Neighbours form a team, which splits each layer and computes one batch. A rank's peers
/// have its place in the other teams. A group that would have one member is null.
struct Mesh {
  /// Waits for the other ranks. Throws InputError if they make up no whole number of teams.
  Mesh(const std::shared_ptr<RankGroup>& ranks, std::int64_t tp_size, DataParallel data_parallel);

  std::shared_ptr<RankGroup> all;
  std::shared_ptr<RankGroup> tp_group;
  std::shared_ptr<RankGroup> dp_group;
  Sharding sharding;

  [[nodiscard]] bool shards() const { return sharding.fsdp.size > 1; }

  /// The ranks whose shares make up one model.
  [[nodiscard]] RankGroup* holders() const { return shards() ? all.get() : tp_group.get(); }

  /// The ranks that have a copy of a tensor, and so must sum its gradient.
  [[nodiscard]] RankGroup* copies(ShardSpec shard) const;
};

/// These wait for the other ranks, if there are any.
std::int64_t largest(RankGroup* ranks, std::int64_t own);
double summed(RankGroup* ranks, double own);
bool all_agree(RankGroup* ranks, std::int64_t own);

}  // namespace troupe
