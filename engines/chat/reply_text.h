#pragma once

#include <span>
#include <string>
#include <vector>

#include "messages/sampling.h"

namespace troupe {

class TextCodec;

/// The text of a sampled reply, without a final stop token.
std::string reply_text(std::span<const Token> tokens, Finish finish, const TextCodec& text);

/// Stands for a sampled reply in a chat that is rendered only to find what follows that reply.
inline constexpr const char* reply_stand_in = "TroupeSampledTurn";

/// Encodes what the chat template puts after the text of `reply`, less any end of turn that the model wrote itself.
std::vector<Token> encode_after_reply(std::string following, std::span<const Token> reply, const TextCodec& text);

/// Appends tokens that were not sampled to a response, which must have some tokens already.
void append_given(Response& response, std::span<const Token> tokens);

}  // namespace troupe
