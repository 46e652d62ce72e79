#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engines/chat/tool_calls.h"

namespace troupe {

class TextCodec;

struct ParsedReply {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;
  bool malformed = false;   ///< It tried to call a tool and failed, so the attempt is in `content`.
  bool in_thought = false;  ///< It ended before its reasoning did.
};

/// How a model writes its reasoning and its tool calls, as found by rendering a few chats with its template.
class ReplyFormat {
 public:
  explicit ReplyFormat(const TextCodec& text);

  /// Throws InputError unless the template prints tools, and calls in a syntax that can be read.
  void require_tools() const;

  /// Whether the reply to this rendered prompt starts inside its reasoning.
  [[nodiscard]] bool opens_thought(std::string_view prompt) const;

  /// Calls are looked for only if `tools` has some. `seed` makes their ids.
  [[nodiscard]] ParsedReply parse(std::string_view reply, bool in_thought, const nlohmann::ordered_json& tools,
                                  std::uint64_t seed) const;

  /// The part of an unfinished reply's reasoning and content that no later text can change.
  [[nodiscard]] ParsedReply parse_so_far(std::string_view reply, bool in_thought, bool has_tools) const;

  /// Sets only `reasoning` and `in_thought`, and leaves the rest of the reply in `reply`.
  [[nodiscard]] ParsedReply take_reasoning(std::string_view& reply, bool in_thought) const;

 private:
  CallSyntax syntax_ = CallSyntax::none;
  std::string_view thought_tag_ = "<think>";
  std::string_view thought_end_tag_ = "</think>";
  bool thinks_ = false;
};

}  // namespace troupe
