#include "engines/chat/reply_format.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engines/support/error.h"
#include "engines/support/random.h"
#include "engines/support/trim.h"
#include "engines/text/text_codec.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

/// Empty if the template cannot render it.
std::string render_probe(const TextCodec& text, const char* messages, const char* variables) try {
  return text.render_chat(Json::parse(messages), Json::parse(variables));
} catch (const InputError&) {
  return "";
}

CallSyntax find_syntax(const TextCodec& text) {
  const std::string chat = render_probe(
      text,
      R"([{"role": "user", "content": "?"}, {"role": "assistant", "content": "", "tool_calls": [{"id": "call12345",
          "type": "function", "function": {"name": "troupe_call", "arguments": {"troupe_key": "text"}}}]}])",
      R"({"add_generation_prompt": false, "tools": [{"type": "function", "function": {"name": "troupe_tool",
          "description": "?", "parameters": {"type": "object", "properties": {}}}}]})");
  const auto holds = [&](const char* part) { return chat.find(part) != std::string::npos; };
  if (!holds("troupe_tool")) return CallSyntax::none;
  if (holds("<function=troupe_call>") && holds("<tool_call>")) return CallSyntax::qwen_xml;
  if (holds("<arg_key>troupe_key")) return CallSyntax::glm;
  if (holds("[TOOL_CALLS]")) return CallSyntax::mistral;
  if (holds("<tool_call>") && holds(R"("arguments")")) return CallSyntax::hermes;
  return holds(R"({"name": "troupe_call", "parameters")") ? CallSyntax::llama : CallSyntax::none;
}

}  // namespace

ReplyFormat::ReplyFormat(const TextCodec& text) {
  if (!text.has_chat_template()) return;
  syntax_ = find_syntax(text);
  const std::string chat = render_probe(
      text, R"([{"role": "user", "content": "?"}, {"role": "assistant", "reasoning_content": "Hm.", "content": "!"}])",
      R"({"add_generation_prompt": false})");
  const auto knows = [&](std::string_view tag) {
    const std::vector<Token> tokens = text.encode(tag, false);
    return chat.find(tag) != std::string::npos || (tokens.size() == 1 && text.spell(tokens) == tag);
  };
  if (knows("[/THINK]")) {
    thought_tag_ = "[THINK]";
    thought_end_tag_ = "[/THINK]";
  }
  thinks_ = knows(thought_end_tag_);
}

void ReplyFormat::require_tools() const {
  if (syntax_ != CallSyntax::none) return;
  throw InputError(
      "tools are not supported for this model: its chat template does not print them, with calls in the format of "
      "Qwen, Llama 3, Mistral or GLM");
}

bool ReplyFormat::opens_thought(std::string_view prompt) const {
  return trimmed(prompt).ends_with(thought_tag_);
}

ParsedReply ReplyFormat::take_reasoning(std::string_view& reply, bool in_thought) const {
  if (thinks_ && trimmed(reply).starts_with(thought_tag_)) {
    reply.remove_prefix(reply.find(thought_tag_) + thought_tag_.size());
  } else if (!in_thought) {
    return {};
  }
  const std::size_t end = reply.find(thought_end_tag_);
  ParsedReply parsed{.reasoning = std::string(trimmed(reply.substr(0, end))),
                     .in_thought = end == std::string_view::npos};
  reply.remove_prefix(parsed.in_thought ? reply.size() : end + thought_end_tag_.size());
  reply.remove_prefix(std::min(reply.find_first_not_of(" \t\r\n"), reply.size()));
  return parsed;
}

ParsedReply ReplyFormat::parse(std::string_view reply, bool in_thought, const Json& tools, std::uint64_t seed) const {
  ParsedReply parsed = take_reasoning(reply, in_thought);
  std::optional<FoundCalls> found = find_calls(tools.empty() ? CallSyntax::none : syntax_, reply, tools);
  parsed.malformed = !found;
  parsed.content = found ? std::move(found->content) : std::string(reply);
  if (found) parsed.calls = std::move(found->calls);
  for (std::size_t index = 0; index < parsed.calls.size(); ++index) {
    std::string& id = parsed.calls[index].id;
    const std::string digits = fmt::format("{:016x}", random_bits({seed, index}));
    // Mistral's templates refuse any id but one of nine characters.
    constexpr std::size_t mistral_id = 9;
    if (syntax_ != CallSyntax::mistral) {
      id = "call_" + digits;
    } else if (id.size() != mistral_id) {
      id = digits.substr(0, mistral_id);
    }
  }
  return parsed;
}

ParsedReply ReplyFormat::parse_so_far(std::string_view reply, bool in_thought, bool has_tools) const {
  if (thinks_ && thought_tag_.starts_with(trimmed(reply))) return {};
  ParsedReply parsed = take_reasoning(reply, in_thought);
  if (parsed.in_thought) {
    std::string& thought = parsed.reasoning;
    thought.resize(thought.size() - unfinished_marker(thought, thought_end_tag_));
    thought.resize(trimmed_right(thought).size());
  }
  parsed.content = trimmed_right(reply.substr(0, start_of_calls(has_tools ? syntax_ : CallSyntax::none, reply)));
  return parsed;
}

}  // namespace troupe
