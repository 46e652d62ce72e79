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

Mesh::Mesh(const std::shared_ptr<RankGroup>& ranks, std::int64_t tp_size, DataParallel data_parallel) {
  const std::int64_t rank = ranks ? ranks->rank() : 0;
  const std::int64_t size = ranks ? ranks->size() : 1;
  if (tp_size < 1 || size % tp_size != 0) {
    throw InputError(fmt::format("{} workers make up no whole number of tensor-parallel groups of {}", size, tp_size));
  }
  sharding.tp = {.rank = rank % tp_size, .size = tp_size};
  if (data_parallel == DataParallel::fsdp) sharding.fsdp = {.rank = rank / tp_size, .size = size / tp_size};
  all = every(1, {.count = size}, ranks);
  tp_group = every(1, {.first = rank - sharding.tp.rank, .count = tp_size}, ranks);
  dp_group = every(tp_size, {.first = sharding.tp.rank, .count = size / tp_size}, ranks);
}

RankGroup* Mesh::copies(ShardSpec shard) const {
  if (shard.fsdp) return shard.tp ? nullptr : tp_group.get();
  return shard.tp ? dp_group.get() : all.get();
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
