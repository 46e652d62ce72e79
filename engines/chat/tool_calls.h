#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "messages/episodes.h"

namespace troupe {

/// How a model writes a tool call.
enum class CallSyntax : std::uint8_t {
  none,
  hermes,    ///< `<tool_call>{"name": ..., "arguments": ...}</tool_call>`, as in Qwen2.5 and Qwen3.
  qwen_xml,  ///< `<tool_call><function=NAME><parameter=KEY>...`, as in Qwen3-Coder and Qwen3.5.
  glm,       ///< `<tool_call>NAME<arg_key>KEY</arg_key><arg_value>...`
  mistral,   ///< `[TOOL_CALLS]NAME[ARGS]{...}`, or the marker and a JSON list.
  llama,     ///< A whole reply of `{"name": ..., "parameters": ...}`.
};

struct FoundCalls {
  std::string content;  ///< The text around the calls.
  std::vector<ToolCall> calls;
};

/// Where the first call in `text` begins, or may prove to begin once there is more text; else the end of the text.
std::size_t start_of_calls(CallSyntax syntax, std::string_view text);

/// Nullopt if any call is malformed, or names none of `tools`, whose schemas give XML values their types. A call has an
/// id only if the model wrote one.
std::optional<FoundCalls> find_calls(CallSyntax syntax, std::string_view text, const nlohmann::ordered_json& tools);

/// How many bytes at the end of `text` could be the start of `marker`.
std::size_t unfinished_marker(std::string_view text, std::string_view marker);

}  // namespace troupe
