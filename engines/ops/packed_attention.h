#pragma once

#include <vector>

#include "engines/ops/heads.h"
#include "engines/ops/segment.h"

namespace troupe {

/// Differentiable attention over segments that cover the rows in order. Gives [their rows, query_width]. Any rows
/// before the first segment serve only as a prefix.
at::Tensor packed_attention(const AttentionInput& input, const std::vector<Segment>& segments);

}  // namespace troupe
