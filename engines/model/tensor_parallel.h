#pragma once

#include <cstdint>

#include "engines/distributed/group_rank.h"
#include "engines/model/architecture.h"

namespace troupe {

/// Throws InputError unless a team of `size` can split the model's heads, MLP and vocabulary.
void check_tensor_parallel(const Architecture& model, std::int64_t size);

/// The sizes with which one rank of such a team computes.
Architecture tp_shard_of(Architecture model, GroupRank place);

}  // namespace troupe
