#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string_view>

/// Checks that make a chat a bad row. Each takes the result of `read_messages`, and throws InputError.
namespace troupe {

class Row;
class TextCodec;

/// Images, video and audio, in a message or in a column, would be lost on a model that reads only text.
void check_only_text(const Row& row, const nlohmann::ordered_json& messages);

/// A text that has been through the chat template must not go through it again.
void check_not_templated(const TextCodec& codec, const nlohmann::ordered_json& messages);

/// Templates silently skip a role, a tool call or a list of tools that they do not know.
void check_nothing_left_out(const TextCodec& codec, const nlohmann::ordered_json& messages,
                            const nlohmann::ordered_json& variables, std::string_view rendered);

/// The part of that check which covers the messages' texts and tool calls.
void check_messages_printed(const TextCodec& codec, const nlohmann::ordered_json& messages,
                            const nlohmann::ordered_json& variables, std::string_view rendered);

/// A final assistant message is the start of the response, and must not hold the answer.
void check_prefill(const nlohmann::ordered_json& messages, std::string_view label);

}  // namespace troupe
