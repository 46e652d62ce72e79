#include <nlohmann/json.hpp>

#include "engines/support/error.h"
#include "engines/text/assistant_turns.h"
#include "engines/text/chat_template.h"
#include "engines/text/jinja/from_json.h"
#include "engines/text/jinja/template.h"
#include "engines/text/tokenizer/tokenizer.h"
#include "tests/fuzz/fuzzer.h"

namespace troupe {
namespace {

/// A prompt template is rendered strictly, over a row that may hold nulls.
void fill_as_prompt(std::string_view source) try {
  static const jinja::Value row = jinja::from_json(
      nlohmann::ordered_json::parse(R"({"q": "7", "c": null, "list": ["a", null], "meta": {"c": null}})"),
      jinja::Value(nullptr).unprintable());
  jinja::Variables fields;
  for (const auto& [name, value] : row.entries()) fields[name.string()] = value;
  std::ignore = jinja::Template(std::string(source)).render(std::move(fields), {.strict = true});
} catch (const InputError&) {
  return;  // The same text may still be a good chat template.
}

}  // namespace
}  // namespace troupe

void troupe::fuzz(std::string_view input) {
  fill_as_prompt(input);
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
