#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string_view>
#include <vector>

#include "messages/tokens.h"

namespace troupe {

class TextCodec;

bool has_text(const nlohmann::ordered_json& object, const char* key);

/// Whether a message has neither text nor tool calls.
bool says_nothing(const nlohmann::ordered_json& entry);

/// Throws InputError if a message is missing from `rendered`: most templates skip a role that they do not know.
void check_roles(const nlohmann::ordered_json& messages, std::string_view rendered);

/// With the tokenizer's special tokens, but no second BOS for a text that starts with one.
std::vector<Token> encode_plain(const TextCodec& codec, std::string_view text);

}  // namespace troupe
