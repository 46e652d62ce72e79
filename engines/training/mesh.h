#pragma once

#include <cstdint>
#include <memory>

#include "engines/model/layout_share.h"
#include "engines/ranks/rank_group.h"

namespace troupe {

/// Whether every team has the whole model, or the teams split its matrices between them.
enum class Teams : std::uint8_t { replicate, shard };

/// A trainer's ranks as a grid. Neighbours form a team, which splits each layer and computes one batch. A rank's peers
/// have its place in the other teams. A group that would have one member is null.
struct Mesh {
  /// Waits for the other ranks. Throws InputError if they make up no whole number of teams.
  Mesh(const std::shared_ptr<RankGroup>& ranks, std::int64_t team_size, Teams teams);

  std::shared_ptr<RankGroup> all;
  std::shared_ptr<RankGroup> team;
  std::shared_ptr<RankGroup> peers;
  Split split;

  [[nodiscard]] bool shards() const { return split.among_teams.size > 1; }

  /// The ranks whose shares make up one model.
  [[nodiscard]] RankGroup* holders() const { return shards() ? all.get() : team.get(); }

  /// The ranks that have a copy of a tensor, and so must sum its gradient.
  [[nodiscard]] RankGroup* copies(Spread spread) const;
};

/// These wait for the other ranks, if there are any.
std::int64_t largest(RankGroup* ranks, std::int64_t own);
double summed(RankGroup* ranks, double own);
bool all_agree(RankGroup* ranks, std::int64_t own);

}  // namespace troupe
