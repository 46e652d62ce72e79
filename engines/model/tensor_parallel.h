#pragma once

#include <cstdint>

#include "engines/model/architecture.h"
#include "engines/ranks/place.h"

namespace troupe {

/// Throws InputError unless a team of `size` can split the model's heads, MLP and vocabulary.
void check_tensor_parallel(const Architecture& model, std::int64_t size);

/// The sizes with which one rank of such a team computes.
Architecture team_member_of(Architecture model, Place place);

}  // namespace troupe
