#pragma once

#include <vector>

#include "engines/ops/heads.h"
#include "engines/ops/segment.h"

namespace troupe {

/// The plain form of packed_attention: each segment gets a copy of its prefix's keys and values. Copies of more than
/// `kept_copies_per_row` times the input's rows are not kept for the backward pass, which then attends again.
at::Tensor gathered_attention(const AttentionInput& input, const std::vector<Segment>& segments);

}  // namespace troupe
