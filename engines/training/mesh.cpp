#include "engines/training/mesh.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/full.h>
#include <fmt/format.h>

#include <vector>

#include "engines/support/error.h"

namespace troupe {
namespace {

std::shared_ptr<RankGroup> every(std::int64_t step, Span members, const std::shared_ptr<RankGroup>& ranks) {
  if (members.count == 1) return nullptr;
  if (members.count == ranks->size()) return ranks;
  std::vector<std::int64_t> chosen;
  while (std::ssize(chosen) < members.count) chosen.push_back(members.first + std::ssize(chosen) * step);
  return ranks->subgroup(chosen);
}

template <class Number>
Number reduced(RankGroup* ranks, Number own, Reduction reduction) {
  if (ranks == nullptr) return own;
  const at::Tensor value = at::full({1}, own, at::device(at::kCPU).dtype<Number>());
  ranks->wait(ranks->all_reduce(value, reduction));
  return value.item<Number>();
}

}  // namespace

Mesh::Mesh(const std::shared_ptr<RankGroup>& ranks, std::int64_t team_size, Teams teams) {
  const std::int64_t rank = ranks ? ranks->rank() : 0;
  const std::int64_t size = ranks ? ranks->size() : 1;
  if (team_size < 1 || size % team_size != 0) {
    throw InputError(fmt::format("{} workers make up no whole number of tensor-parallel teams of {}", size, team_size));
  }
  split.in_team = {.rank = rank % team_size, .size = team_size};
  if (teams == Teams::shard) split.among_teams = {.rank = rank / team_size, .size = size / team_size};
  all = every(1, {.count = size}, ranks);
  team = every(1, {.first = rank - split.in_team.rank, .count = team_size}, ranks);
  peers = every(team_size, {.first = split.in_team.rank, .count = size / team_size}, ranks);
}

RankGroup* Mesh::copies(Spread spread) const {
  if (spread.among_teams) return spread.in_team ? nullptr : team.get();
  return spread.in_team ? peers.get() : all.get();
}

std::int64_t largest(RankGroup* ranks, std::int64_t own) {
  return reduced(ranks, own, Reduction::max);
}

double summed(RankGroup* ranks, double own) {
  return reduced(ranks, own, Reduction::sum);
}

bool all_agree(RankGroup* ranks, std::int64_t own) {
  const std::int64_t most = largest(ranks, own);
  return most == -largest(ranks, -own);
}

}  // namespace troupe
