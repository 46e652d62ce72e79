#include <nlohmann/json.hpp>

#include "engines/chat/api_request.h"
#include "engines/chat/tool_calls.h"
#include "engines/data/json_text.h"
#include "tests/fuzz/fuzzer.h"

/// The first line is a client's tools, and the rest a model's reply.
void troupe::fuzz(std::string_view input) {
  const std::string_view first_line = input.substr(0, input.find('\n'));
  const std::string_view reply = input.substr(first_line.size());
  nlohmann::ordered_json tools = parse_json(first_line);
  check_tools(tools);
  using enum CallSyntax;
  try {
    for (const CallSyntax syntax : {hermes, qwen_xml, glm, mistral, llama}) {
      const std::optional<FoundCalls> found = find_calls(syntax, reply, tools);
      if (!found) continue;
      expect(found->calls.empty() || start_of_calls(syntax, reply) < reply.size(), "a call is not streamed as text");
      for (const ToolCall& call : found->calls) {
        expect(nlohmann::ordered_json::parse(call.arguments).is_object(), "arguments are a JSON object");
      }
    }
  } catch (const InputError&) {
    expect(false, "no reply is refused");
  }
}
