#pragma once

#include <span>

#include "engines/model/transformer.h"
#include "messages/sampling.h"

namespace troupe {

/// Scores a prompt's tokens in a forward pass of its own, outside the KV cache. Throws InputError.
PromptScores score_prompt(const Transformer& transformer, const WeightProvider& weights, std::span<const Token> prompt,
                          Index likeliest);

}  // namespace troupe
