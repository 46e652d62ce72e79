#pragma once

#include "engines/ops/common/operands.h"

namespace troupe {

std::vector<DrawnToken> draw_tokens(const at::Tensor& logits, std::span<const TokenDraw> draws);

/// `count` is at most the width of `logits`. It has no gradient.
TopLogits top_logits(const at::Tensor& logits, Index count);

/// As draw_tokens, and also fills in the `likeliest` that the draws ask for.
std::vector<DrawnToken> draw_with_likeliest(const at::Tensor& logits, std::span<const TokenDraw> draws);

/// Differentiable scores under softmax(logits / temperature) over each row's kept ids. The backward pass may write
/// over `logits`, and needs `targets` to be alive still.
TokenScores score_tokens(const at::Tensor& logits, std::span<const Target> targets, double temperature);

/// Returns the entries of `logits` at `ids`, [rows, count], in fp32. It replaces `logits` with an alias that must then
/// be scored: the backward pass adds to the alias's gradient in place, where `gather` would make a second one of that
/// size.
at::Tensor pick_logits(at::Tensor& logits, const at::Tensor& ids);

}  // namespace troupe
