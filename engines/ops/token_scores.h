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

// The steps of its plain form, for logits that may be only some of the vocabulary's.

/// [rows, 1]
at::Tensor target_ids(std::span<const Target> targets, at::Device device);

/// True for each logit whose id was not kept; undefined if all were.
at::Tensor dropped_ids(const at::Tensor& logits, std::span<const Target> targets, std::int64_t first_id = 0);

/// logits / temperature in fp32, and minus infinity where they are dropped.
at::Tensor tempered(const at::Tensor& logits, const at::Tensor& dropped, double temperature);

}  // namespace troupe
