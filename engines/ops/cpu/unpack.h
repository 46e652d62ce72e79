#pragma once

#include <vector>

#include "engines/ops/cpu/matrix_product.h"

namespace troupe {

/// The inverse of `pack_weight`, for some rows.
std::vector<float> unpack_rows(const PackedWeight& packed, Index first_row, Index count);

}  // namespace troupe
