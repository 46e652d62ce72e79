#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "messages/episodes.h"
#include "messages/sampling.h"

namespace troupe {

class TextCodec;

/// A response's runs of sampled tokens, each with the tokens that were given before it. `opening` precedes the first.
std::vector<Turn> turns_of(std::span<const Token> opening, const Response& response, std::int64_t branch,
                           const TextCodec& text);

}  // namespace troupe
