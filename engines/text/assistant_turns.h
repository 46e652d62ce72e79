#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <set>
#include <vector>

#include "engines/text/text_codec.h"

namespace troupe {

class ChatTemplate;
class Tokenizer;

/// Renders and encodes a finished chat. The mask follows the template's `generation` blocks. Without those it covers
/// what the template prints for each assistant message after the generation prompt, and the stop token that ends it.
/// It leaves out the messages whose indices are in `unlearnt`.
MaskedChat mask_assistant_turns(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
                                const std::vector<Token>& stop_tokens, const nlohmann::ordered_json& messages,
                                nlohmann::ordered_json variables, const std::set<std::size_t>& unlearnt);

}  // namespace troupe
