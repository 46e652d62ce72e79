#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "messages/tokens.h"

namespace troupe {

/// The token to score in one row of logits, and the ids that it was drawn from; none means the whole vocabulary.
struct Target {
  Token token = 0;
  std::span<const Token> kept;
};

struct TokenScores {
  at::Tensor logprobs;
  at::Tensor entropy;
};

/// Differentiable scores under softmax(logits / temperature) over each row's kept ids. The backward pass may write
/// over `logits`, and needs `targets` to be alive still.
TokenScores score_tokens(const at::Tensor& logits, std::span<const Target> targets, double temperature);

}  // namespace troupe
