#include "engines/data/examples.h"
#include "tests/engines/data/data_fixture.h"

namespace troupe {
namespace {

struct Chats : Data {
  Chats() {
    settings.chat_template = true;
    limits.max_prompt_tokens = 400;
    use("{{ m.reasoning_content }}{{ m.content }}{% for c in m.tool_calls %}({{ c.function | tojson }}){% endfor %}",
        "{{ tools | tojson if tools }}");
  }

  /// `turn` prints the message `m`.
  void use(const std::string& turn, const std::string& preamble = "") {
    codec = ascii_codec(true, preamble + "{% for m in messages %}<|{{ m.role }}|>" + turn +
                                  "~{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}");
  }

  [[nodiscard]] LoadedExamples examples(const std::string& row) const {
    write_file(folder / "data.jsonl", nlohmann::ordered_json::parse(row).dump());
    return load_examples({folder / "data.jsonl"}, settings, codec, 400);
  }

  [[nodiscard]] Example example(const std::string& row) const { return examples(row).examples->at(0); }

  /// A prompt that ends with the assistant's `prefill`.
  [[nodiscard]] Prompt begun(const std::string& prefill, const std::string& label) const {
    return first(R"({"prompt": [{"role": "user", "content": "A: 8 or B: 9?"}, {"role": "assistant", "content": ")" +
                 prefill + R"("}], "label": ")" + label + "\"}");
  }

  std::string calling = R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": null,
      "tool_calls": [{"function": {"name": "f", "arguments": "{\"a\":1}"}}]}]})";
};

TEST_CASE_METHOD(Chats, "TRL's, OpenAI's and ShareGPT's forms of a chat give the same tokens") {
  const std::string row = GENERATE(
      R"({"tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}], "messages": [
          {"role": "system", "content": "s"}, {"role": "user", "content": "q"}, {"role": "assistant", "content": "",
          "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {"a": 1}}}]},
          {"role": "tool", "content": {"b": 2}}, {"role": "assistant", "content": "x", "reasoning_content": "t"}]})",
      R"({"tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}], "messages": [
          {"role": "developer", "content": "s"}, {"role": "user", "content": [{"type": "text", "text": "q"}]},
          {"role": "assistant", "content": null, "tool_calls": [{"id": "1", "function": {"arguments": "{\"a\":1}",
          "name": "f"}}]}, {"role": "tool", "content": "{\"b\": 2}"},
          {"role": "assistant", "content": "x", "reasoning": "t", "tool_calls": []}]})",
      R"({"functions": [{"name": "f", "parameters": {}}], "system": "s", "messages": [{"role": "user", "content": "q"},
          {"role": "assistant", "function_call": {"name": "f", "arguments": "{\"a\": 1}"}},
          {"role": "function", "content": "{\"b\": 2}"}, {"role": "assistant", "content": "x", "thinking": "t"}]})",
      R"({"tools": "[{\"name\": \"f\", \"parameters\": {}}]", "system": "s", "prompt": "q", "completion": [
          {"role": "assistant", "tool_calls": "[{\"name\": \"f\", \"arguments\": {\"a\": 1}}]"},
          {"role": "tool", "content": "{\"b\": 2}"}, {"role": "assistant", "content": "tx", "tool_calls": "[]"}]})",
      R"({"tools": "[{\"name\": \"f\", \"parameters\": {}}]", "system": "s", "conversations": [
          {"from": "human", "value": "q"}, {"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"a\": 1}}"},
          {"from": "observation", "value": "{\"b\": 2}"}, {"from": "gpt", "value": "x", "reasoning_content": "t"}]})");
  const Example found = example(row);
  CHECK(found.text == R"([{"type": "function", "function": {"name": "f", "parameters": {}}}]<|system|>s~<|user|>q~)"
                      R"(<|assistant|>({"name": "f", "arguments": {"a": 1}})~<|tool|>{"b": 2}~<|assistant|>tx~)");
  std::string learnt;
  for (std::size_t index = 0; index < found.mask.size(); ++index) {
    if (found.mask[index] != 0) learnt += found.text[index];
  }
  CHECK(learnt == R"(({"name": "f", "arguments": {"a": 1}})~tx~)");
}

TEST_CASE_METHOD(Chats, "a tool call takes the form that the template can print") {
  use(GENERATE(
      "{% if m.content is none %}{{ m.tool_calls[0].function.name + m.tool_calls[0].function.arguments }}"
      "{% else %}{{ m.content }}{% endif %}",
      "{{ m.content + '' }}{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments }}{% endfor %}"));
  CHECK(example(calling).text == R"(<|user|>q~<|assistant|>f{"a": 1}~)");
}

TEST_CASE_METHOD(Chats, "arguments that cannot be learnt as they are make a row bad") {
  const auto with = [&](const std::string& value) {
    return std::string(calling).replace(calling.find(":1}"), 2, ":" + value);
  };
  CHECK_THROWS_WITH(example(with("123456789012345678901234567890")), ContainsSubstring("too many digits"));
  CHECK_THROWS_WITH(example(with("oops")), ContainsSubstring("'arguments' holds broken JSON"));
  CHECK_THAT(example(with("6.022e23")).text, ContainsSubstring("6.022e+23"));
}

TEST_CASE_METHOD(Chats, "what the template would drop makes a row bad") {
  use("{{ m.content if m.role != 'system' }}");
  CHECK_THROWS_WITH(example(calling), ContainsSubstring("leaves out a message's tool_calls"));
  CHECK_THROWS_WITH(load(R"({"prompt": [{"role": "assistant", "content": "x", "thinking": "hmm"}], "label": 1})"),
                    ContainsSubstring("the last message's thinking"));
  CHECK_THROWS_WITH(load(R"({"prompt": "Use \"f\"", "label": 1, "tools": [{"name": "f"}]})"),
                    ContainsSubstring("leaves out the row's tools"));
  CHECK_THROWS_WITH(load(R"({"prompt": "q", "label": 1, "system": "q"})"), ContainsSubstring("the role 'system'"));
}

TEST_CASE_METHOD(Chats, "a row's system column overrides the config's, and must not contradict its messages") {
  settings.system_prompt = "config";
  CHECK(first(R"({"prompt": "q", "system": "own", "label": 1})").text == "<|system|>own~<|user|>q~<|assistant|>");
  CHECK_THROWS_WITH(load(R"({"system": "own", "label": 1, "prompt": [{"role": "system", "content": "s"}]})"),
                    ContainsSubstring("system column differs"));
  settings.prompt_template = "Solve {{ system }}";
  CHECK(first(R"({"system": "x=1", "label": 1})").text == "<|system|>config~<|user|>Solve x=1~<|assistant|>");
}

TEST_CASE_METHOD(Chats, "a final assistant message is continued, unless it gives away the label") {
  CHECK(begun("So ", "9").text == "<|user|>A: 8 or B: 9?~<|assistant|>So ");
  for (const auto& [prefill, label] :
       {std::pair{"Step 1:", "1"}, {"Take 142 or 4.2 and", "42"}, {"A first look", "A"}}) {
    CHECK(begun(prefill, label).text.ends_with(prefill));
  }
  for (const auto& [prefill, label] : {std::pair{"42", "42.0"},
                                       {"It is 42, since", "So #### 42"},
                                       {"The answer is B because", "B"},
                                       {"I say 9.", "9"}}) {
    CHECK_THROWS_WITH(begun(prefill, label), ContainsSubstring("gives away the label"));
  }
}

TEST_CASE_METHOD(Chats, "a prefill gives away the label in any spelling, or with any marked answer") {
  for (const auto& [prefill, label] : {std::pair{"It is 42.", R"(We get $\\boxed{42}$.)"},
                                       {"It is 42.", "<answer>42</answer>"},
                                       {"It is 1,000", "1000"},
                                       {"It is 1000", "#### 1,000"},
                                       {R"(So \\dfrac{1}{2})", R"($\\frac{1}{2}$)"},
                                       {R"(\\boxed{\\frac{1}{2}})", "0.5"},
                                       {"#### 0.5", "1/2"}}) {
    CHECK_THROWS_WITH(begun(prefill, label), ContainsSubstring("gives away the label"));
  }
  for (const char* prefill : {R"(So \\boxed{)", R"(I will use \\boxed{}.)", "#### Step 1", "#### 1. Plan", "####"}) {
    CHECK_NOTHROW(begun(prefill, "42"));
  }
}

TEST_CASE_METHOD(Chats, "a call's arguments are found under any usual key, and never taken to be empty") {
  const auto with = [&](const std::string& call) {
    return example(R"({"prompt": "q", "completion": [{"role": "assistant", "tool_calls": [)" + call + "]}]}").text;
  };
  CHECK(with(R"({"name": "f", "input": {"a": 1}})") == example(calling).text);
  CHECK(with(R"({"function": {"name": "f"}, "arguments": {"a": 1}})") == example(calling).text);
  CHECK_THAT(with(R"({"id": "1", "function": {"name": "f"}})"), ContainsSubstring(R"("arguments": {})"));
  CHECK_THROWS_WITH(with(R"({"name": "f", "with": {"a": 1}})"), ContainsSubstring("has 'with' but no 'arguments'"));
}

TEST_CASE_METHOD(Chats, "reasoning in a part, a column or a function_call turn is learnt as reasoning") {
  use("[{{ m.reasoning_content }}]{{ m.content }}{% for c in m.tool_calls %}({{ c.function.name }}){% endfor %}");
  const std::string column = R"({"prompt": "q", "completion": "x", "reasoning_content": "hmm"})";
  CHECK(example(column).text == "<|user|>[]q~<|assistant|>[hmm]x~");
  CHECK(example(R"({"prompt": "q", "completion": [{"role": "assistant", "content": [
      {"type": "reasoning_text", "text": "hmm"}, {"type": "output_text", "text": "x"}]}]})")
            .text == example(column).text);
  CHECK(example(R"({"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "x"},
      {"from": "function_call", "value": "{\"name\": \"f\"}", "thinking": "hmm"}]})")
            .text.ends_with("[hmm](f)~"));
  settings.chat_template = false;
  CHECK_THROWS_WITH(example(column), ContainsSubstring("'reasoning_content' would not be learnt"));
}

TEST_CASE_METHOD(Chats, "an example's history is learnt and its weight of 0 refused, unless they mean something else") {
  const auto with = [](const std::string& fields) { return R"({"prompt": "q", "completion": "x", )" + fields + "}"; };
  const std::string history = with(R"("system": "s", "history": [["p", "w"]], "label": 1)");
  const Example found = example(history);
  CHECK(found.text == "<|system|>s~<|user|>p~<|assistant|>w~<|user|>q~<|assistant|>x~");
  CHECK(std::ranges::count(found.mask, 1) == 4);
  CHECK(examples(history).summary.checksum == examples(with(R"("system": "s")")).summary.checksum);
  for (const char* fields : {R"("weight": 0)", R"("weight": "0.0")", R"("sample_weight": 0.5)"}) {
    CHECK_THROWS_WITH(example(with(fields)), ContainsSubstring("weight' is not 1"));
  }
  SECTION("Alpaca's input") {
    settings.prompt_key = "instruction";
    CHECK(example(R"({"instruction": "q", "input": "", "completion": "x"})").text == "<|user|>q~<|assistant|>x~");
    const std::string row = R"({"instruction": "q", "input": "i", "completion": "x"})";
    CHECK_THROWS_WITH(example(row), ContainsSubstring("the column 'input' would be lost"));
    settings = {.prompt_template = "{{ instruction }} {{ input }}"};
    CHECK(example(row).text == "<|user|>q i~<|assistant|>x~");
    settings = {};
  }
  for (const char* fields : {R"("weight": 70, "history": "[old] Rome")", R"("history": [[1, 2]], "img": "ubuntu")"}) {
    CHECK(example(with(fields)).text == "<|user|>q~<|assistant|>x~");
  }
  CHECK_NOTHROW(load(with(R"("weight": 0, "history": [["p", "w"]], "img": "a.png", "label": 1)")));
  settings.prompt_template = "{{ weight }} {{ history[0][0] }}";
  CHECK(example(with(R"("weight": 0, "history": [["p", "w"]])")).text == "<|user|>0 p~<|assistant|>x~");
}

TEST_CASE_METHOD(Chats, "an image column of any usual name makes a row bad if the prompt has a placeholder") {
  const std::string field = GENERATE(R"("decoded_image": {"path": "a.png"})", R"("img": "a.png")",
                                     R"("multi_modal_data": {"image": ["a.png"]})");
  CHECK_THROWS_WITH(load(R"({"prompt": "<image>q", "label": 1, )" + field + "}"),
                    ContainsSubstring("holds image data"));
  CHECK_NOTHROW(load(R"({"prompt": "What is <image> in SVG?", "label": 1, "img": "no", "url": "https://a.example"})"));
}

TEST_CASE_METHOD(Chats, "enable_thinking reaches the template as a flag") {
  use("{{ m.content }}", "{{ enable_thinking | tojson }}");
  const std::string start = "prompt,label,enable_thinking\nq,7,";
  for (const char* word : {"1", "Yes", "TRUE"}) CHECK(first(start + word, "a.csv").text.starts_with("true"));
  CHECK(first(R"({"prompt": "q", "label": 1, "enable_thinking": 0})").text.starts_with("false"));
  CHECK_THROWS_WITH(load(start + "maybe", "a.csv"), ContainsSubstring("neither true nor false"));
}

TEST_CASE_METHOD(Data, "a line break before e in a formula is not taken for a damaged LaTeX command") {
  const auto row = [](const std::string& prompt) { return R"({"label": 1, "prompt": ")" + prompt + "\"}"; };
  for (const char* prompt : {R"(Let \\(f(x) =\ne^x\\).)", R"($$ x = 1 +\ne $$)", R"($2\ne^x$)"}) {
    CHECK_NOTHROW(load(row(prompt)));
  }
  for (const char* prompt : {R"($x \ne -1$)", R"($x^* \ne y$)", R"(a $\ne$ b)"}) {
    CHECK_THROWS_WITH(load(row(prompt)), ContainsSubstring("has lost its start"));
  }
}

TEST_CASE_METHOD(Data, "a table's header may start as a comment does") {
  const Prompt found = first(GENERATE("# id,prompt,label\n1,text,2\n", "# prompt,label\ntext,2\n",
                                      "# Columns: id,prompt,label\nid,prompt,label\n1,text,2\n"),
                             "a.csv");
  CHECK(found.text == "text");
  CHECK(found.label == "2");
}

TEST_CASE_METHOD(Chats, "a templated prompt is refused with a remedy that works") {
  const std::string text = "<|user|>q~<|assistant|>";
  const std::string row = R"({"label": 1, "prompt": )" +
                          GENERATE_REF('"' + text + '"', R"([{"role": "user", "content": ")" + text + "\"}]") + "}";
  CHECK_THROWS_WITH(load(row), ContainsSubstring("already holds") && ContainsSubstring("data.chat_template: false"));
  settings.chat_template = false;
  CHECK(first(row).text == text);
}

TEST_CASE_METHOD(Chats, "the checksum that checkpoints store does not depend on how a chat is read") {
  settings.system_prompt = "s";
  CHECK(examples(calling).summary.checksum == 0x5663c0383954b3b4U);
  CHECK(examples(R"({"system": "own", "prompt": "q", "completion": [{"from": "gpt", "value": "x", "weight": 1}]})")
            .summary.checksum == 0xd59cec0ae291b642U);
  CHECK(
      load(R"({"prompt": [{"from": "human", "value": "q"}], "tools": [{"name": "f"}], "label": 1})").summary.checksum ==
      0x3112edb5334c9c4dU);
}

}  // namespace
}  // namespace troupe
