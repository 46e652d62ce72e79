#pragma once

#include "engines/ops/common/operands.h"

namespace troupe {

std::vector<DrawnToken> draw_tokens(const at::Tensor& logits, std::span<const TokenDraw> draws);

/// Differentiable scores under softmax(logits / temperature) over each row's kept ids. The backward pass may write
/// over `logits`, and needs `targets` to be alive still.
TokenScores score_tokens(const at::Tensor& logits, std::span<const Target> targets, double temperature);

}  // namespace troupe
