#include "engines/chat/tool_calls.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <nlohmann/json.hpp>

namespace troupe {
namespace {

std::optional<FoundCalls> calls_in(CallSyntax syntax, std::string_view text) {
  static const auto tools = nlohmann::ordered_json::parse(R"([{"function": {"name": "f", "parameters": {"properties":
      {"s": {"type": "string"}, "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}}}])");
  return find_calls(syntax, text, tools);
}

TEST_CASE("several calls are read in order, with the text around them") {
  const auto [syntax, text] = GENERATE(table<CallSyntax, std::string>({
      {CallSyntax::hermes,
       "So.\n<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"1\"}}</tool_call>\n<tool_call>{\"name\": \"f\"}"
       "</tool_call>\n"},
      {CallSyntax::qwen_xml,
       "So.<tool_call><function=f><parameter=s>\n1\n</parameter></function></tool_call>"
       "<tool_call>\n<function=f>\n</function>\n</tool_call>"},
      {CallSyntax::glm,
       "So.<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>1</arg_value>\n</tool_call><tool_call>f</tool_call>"},
      {CallSyntax::mistral, R"(So.[TOOL_CALLS]f[ARGS]{"s": "1"}[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{})"},
      {CallSyntax::hermes, R"(So.<tool_call>{"name": "f", "arguments": "{\"s\": \"1\"}"}</tool_call>)"
                           R"(<tool_call>{"name": "f"}</tool_call>)"},
      {CallSyntax::mistral, R"(So.[TOOL_CALLS] [{"name": "f", "arguments": {"s": "1"}}, {"name": "f"}])"},
  }));
  CAPTURE(text);
  const FoundCalls found = calls_in(syntax, text).value_or(FoundCalls());
  CHECK(found.content == "So.");
  REQUIRE(found.calls.size() == 2);
  CHECK(found.calls[0].arguments == R"({"s":"1"})");
  CHECK(found.calls[1].arguments == "{}");
  // However a stream is cut, it shows nothing of a call.
  for (std::size_t size = 0; size <= text.size(); ++size) CHECK(start_of_calls(syntax, text.substr(0, size)) <= 4);
}

TEST_CASE("a value without quotes has its schema's type") {
  const auto arguments = [](const std::string& key, const std::string& value) {
    const std::string call =
        "<tool_call>f<arg_key>" + key + "</arg_key><arg_value>" + value + "</arg_value></tool_call>";
    return calls_in(CallSyntax::glm, call).value_or(FoundCalls()).calls.at(0).arguments;
  };
  CHECK(arguments("s", "None") == R"({"s":"None"})");
  CHECK(arguments("maybe", "None") == R"({"maybe":null})");
  CHECK(arguments("maybe", "7") == R"({"maybe":"7"})");
  CHECK(arguments("other", "[7]") == R"({"other":[7]})");
  CHECK(arguments("other", "a word") == R"({"other":"a word"})");
}

TEST_CASE("a malformed call is no call") {
  const auto [syntax, text] = GENERATE(table<CallSyntax, std::string>({
      {CallSyntax::hermes, R"(<tool_call>{"name": "f"})"},
      {CallSyntax::hermes, R"({"name": "f"}</tool_call>)"},
      {CallSyntax::hermes, R"(<tool_call>{"name": "f",}</tool_call>)"},
      {CallSyntax::hermes, R"(<tool_call>{"name": "g"}</tool_call>)"},
      {CallSyntax::hermes, R"(<tool_call>{"name": "f", "arguments": [1]}</tool_call>)"},
      {CallSyntax::hermes, R"(<tool_call>{"name": "f"}</tool_call><tool_call>7</tool_call>)"},
      {CallSyntax::hermes, "<tool_call>" + std::string(100'000, '[') + "</tool_call>"},
      {CallSyntax::qwen_xml, "<tool_call><function=f><parameter=s>1</function></tool_call>"},
      {CallSyntax::glm, "<tool_call>f<arg_key>s</arg_key></tool_call>"},
      {CallSyntax::mistral, "[TOOL_CALLS][]"},
      {CallSyntax::mistral, "[TOOL_CALLS]f{}"},
      {CallSyntax::llama, R"({"name": "f", "parameters": )"},
      {CallSyntax::llama, "<|python_tag|>f()"},
  }));
  CAPTURE(text.substr(0, 80));
  CHECK_FALSE(calls_in(syntax, text));
}

TEST_CASE("Llama's reply in JSON is a call only if it looks like one") {
  CHECK(calls_in(CallSyntax::llama, R"({"answer": 7})").value_or(FoundCalls()).content == R"({"answer": 7})");
  CHECK(calls_in(CallSyntax::llama, R"(<|python_tag|>{"name": "f"})").value_or(FoundCalls()).calls.size() == 1);
}

}  // namespace
}  // namespace troupe
