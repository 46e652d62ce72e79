#pragma once

#include <nlohmann/json_fwd.hpp>

#include <vector>

#include "engines/text/text_codec.h"

namespace troupe {

class ChatTemplate;
class Tokenizer;

/// Renders and encodes a finished chat. The mask follows the template's `generation` blocks. Without those it covers
/// what the template prints for each assistant message after the generation prompt, and the stop token that ends it.
MaskedChat mask_assistant_turns(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
                                const std::vector<Token>& stop_tokens, const nlohmann::ordered_json& messages,
                                nlohmann::ordered_json variables);

}  // namespace troupe
