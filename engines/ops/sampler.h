#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "engines/ops/cpu_kernels.h"
#include "messages/sampling.h"

namespace troupe {

/// One token to draw from a row of logits, by inverting the distribution at `uniform`.
struct TokenDraw {
  Index row = 0;
  const SamplingSettings* settings = nullptr;
  double uniform = 0;
};

struct DrawnToken {
  Token token = 0;
  float logprob = 0;        ///< NaN if the logits were not finite.
  std::vector<Token> kept;  ///< What top-k and top-p left, if either was on, in no particular order.
};

inline bool is_greedy(const SamplingSettings& settings) {
  return settings.temperature == 0;
}

inline bool is_truncated(const SamplingSettings& settings) {
  return !is_greedy(settings) && (settings.top_k > 0 || settings.top_p < 1);
}

std::vector<DrawnToken> draw_tokens(const at::Tensor& logits, std::span<const TokenDraw> draws);

}  // namespace troupe
