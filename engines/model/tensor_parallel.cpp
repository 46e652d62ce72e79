#include "engines/model/tensor_parallel.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

#include "engines/support/error.h"

namespace troupe {
namespace {

bool can_split(const Architecture& model, std::int64_t size) {
  const GroupRank last{.rank = size - 1, .size = size};
  return size > 0 && model.attention.kv_heads % size == 0 && last.part_of(model.intermediate_size).count > 0 &&
         last.part_of(model.vocabulary).count > 0;
}

}  // namespace

void check_tensor_parallel(const Architecture& model, std::int64_t size) {
  if (can_split(model, size)) return;
  std::vector<std::int64_t> possible;
  for (std::int64_t other = 1; other <= model.attention.kv_heads; ++other) {
    if (can_split(model, other)) possible.push_back(other);
  }
  throw InputError(fmt::format("{} devices cannot split this model, which has {} key and value heads; give {}", size,
                               model.attention.kv_heads, fmt::join(possible, " or ")));
}

Architecture tp_shard_of(Architecture model, GroupRank place) {
  check_tensor_parallel(model, place.size);
  model.attention.heads /= place.size;
  model.attention.kv_heads /= place.size;
  model.intermediate_size = place.part_of(model.intermediate_size).count;
  model.vocabulary = place.part_of(model.vocabulary).count;
  return model;
}

}  // namespace troupe
