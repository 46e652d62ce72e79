#pragma once

#include "engines/kernels/token_scores.h"
#include "engines/ranks/tensor_ranks.h"

namespace troupe {

/// As score_tokens, where each rank of a team has the logits from its `first_id` on. They exchange four numbers a
/// token, and all get the same scores.
TokenScores score_tokens_in_team(const at::Tensor& logits, std::span<const Target> targets, double temperature,
                                 const TensorRanks& team, std::int64_t first_id);

}  // namespace troupe
