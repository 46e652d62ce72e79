#pragma once

#include "engines/ops/sampler.h"

namespace troupe {

/// The plain form of draw_tokens. It draws where the logits lie, and then reads all the results at once, so that it
/// waits for a GPU only once.
std::vector<DrawnToken> draw_batched(const at::Tensor& logits, std::span<const TokenDraw> draws);

}  // namespace troupe
