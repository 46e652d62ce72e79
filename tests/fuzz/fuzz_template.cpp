#include <nlohmann/json.hpp>

#include "engines/text/assistant_turns.h"
#include "engines/text/chat_template.h"
#include "engines/text/tokenizer/tokenizer.h"
#include "tests/fuzz/fuzzer.h"

void troupe::fuzz(std::string_view input) {
  static const auto messages = nlohmann::ordered_json::parse(R"([
      {"role": "user", "content": " é\n😀 "},
      {"role": "assistant", "content": "<think>a</think>b", "tool_calls": [{"name": "f", "arguments": {"x": [1, 2.5]}}]}])");
  static const auto variables =
      nlohmann::ordered_json::parse(R"({"tools": [{"name": "f"}], "enable_thinking": false})");
  static const Tokenizer tokenizer(
      nlohmann::json::parse(
          R"({"pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": {"a": 0, "b": 1}, "merges": []}})"),
      {{.content = "</s>", .special = true}});
  const ChatTemplate chat_template("fuzz", std::string(input), {{"eos_token", "</s>"}});
  constexpr std::size_t longest_tokenised = 1U << 16U;
  if (chat_template.render(messages, variables).size() > longest_tokenised) return;
  const MaskedChat chat = mask_assistant_turns(chat_template, tokenizer, {2}, messages, variables, {});
  expect(chat.mask.size() == chat.tokens.size(), "each token has a mask");
}
