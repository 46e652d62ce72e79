#include <nlohmann/json.hpp>

#include "engines/text/chat_template.h"
#include "tests/fuzz/fuzzer.h"

void troupe::fuzz(std::string_view input) {
  static const auto messages = nlohmann::ordered_json::parse(R"([
      {"role": "user", "content": " é\n😀 "},
      {"role": "assistant", "content": "<think>a</think>b", "tool_calls": [{"name": "f", "arguments": {"x": [1, 2.5]}}]}])");
  static const auto variables =
      nlohmann::ordered_json::parse(R"({"tools": [{"name": "f"}], "enable_thinking": false})");
  const TracedChat chat = ChatTemplate("fuzz", std::string(input), {{"eos_token", "</s>"}}).trace(messages, variables);
  for (const TextSpan& span : chat.messages) {
    expect(span.begin <= span.end && span.end <= chat.text.size(), "a message's span lies in the text");
  }
}
