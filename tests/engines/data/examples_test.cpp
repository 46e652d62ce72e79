#include "engines/data/examples.h"

#include "tests/engines/data/data_fixture.h"

namespace troupe {
namespace {

/// The stop token is `~`.
struct Examples : Data {
  Examples() {
    use("{% for m in messages %}<{{ m.role[0] }}>{{ m.content }}~{% endfor %}{{ '<a>' if add_generation_prompt }}");
  }

  void use(const std::string& chat_template) {
    codec = ascii_codec(true, chat_template);
    settings.chat_template = true;
  }

  [[nodiscard]] LoadedExamples examples(const std::string& content) const {
    const std::string path = folder / (content.starts_with('{') ? "data.jsonl" : "data.csv");
    write_file(path, content);
    return load_examples({path}, settings, codec, 40);
  }

  /// The first example, with brackets around the tokens that are trained on.
  [[nodiscard]] std::string shown(const std::string& content) const {
    const Example example = examples(content).examples->at(0);
    REQUIRE(codec->decode(example.tokens) == example.text);
    std::string text;
    for (std::size_t i = 0; i < example.tokens.size(); ++i) {
      if (example.mask[i] != 0 && example.mask[i - 1] == 0) text += '[';
      text += example.text[i];
      if (example.mask[i] != 0 && (i + 1 == example.mask.size() || example.mask[i + 1] == 0)) text += ']';
    }
    return text;
  }

  std::string turns = R"([{"role": "user", "content": "q"}, {"role": "assistant", "content": "x"},)"
                      R"({"role": "user", "content": "r"}, {"role": "assistant", "content": "y"}])";
  std::string chat = R"({"messages": )" + turns + "}";
};

TEST_CASE_METHOD(Examples, "only the assistant's turns of a chat are learnt") {
  CHECK(shown(chat) == "<u>q~<a>[x~]<u>r~<a>[y~]");
  settings.system_prompt = "s";
  CHECK(shown(R"({"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "x"}]})") ==
        "<s>s~<u>q~<a>[x~]");
}

TEST_CASE_METHOD(Examples, "generation blocks decide where a template has them") {
  use("{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}{% else %}"
      "{% generation %}:{{ m.content }}{% endgeneration %}~{% endif %}{% endfor %}");
  CHECK(shown(chat) == "q[:x]~r[:y]~");
  CHECK_THAT(examples(chat).warnings.at(0), ContainsSubstring("no stop token is learnt"));
}

TEST_CASE_METHOD(Examples, "a template may treat the last turn differently, loop by index, or not end its turns") {
  const std::string opening = "{{ '<a><t>' if add_generation_prompt }}";
  use("{% for m in messages %}<{{ m.role[0] }}>{{ '<t>' if loop.last and loop.index > 1 }}{{ m.content }}~{% endfor "
      "%}" +
      opening);
  CHECK(shown(chat) == "<u>q~<a>[x~]<u>r~<a><t>[y~]");
  use("{% for i in range(messages | length) %}<{{ messages[i].role[0] }}>{{ messages[i].content }}~{% endfor %}" +
      opening);
  CHECK(shown(chat) == "<u>q~<a>[x~]<u>r~<a>[y~]");
  use("{% for m in messages %}{{ '~' if m.role == 'user' else '<a>' }}{{ m.content }}{% endfor %}" + opening);
  CHECK(shown(chat) == "~q<a>[x~]r<a>[y~]");
  use("{{ messages | length }}{{ messages | map(attribute='content') | join }}");
  CHECK_THROWS_WITH(examples(chat), ContainsSubstring("put {% generation %}"));
}

TEST_CASE_METHOD(Examples, "nothing of a prompt is learnt") {
  CHECK(shown(R"({"prompt": "q", "completion": 18.0})") == "<u>q~<a>[18.0~]");
  CHECK(shown(R"({"completion": [{"role": "assistant", "content": "z"}], "prompt": )" + turns + "}") ==
        "<u>q~<a>x~<u>r~<a>y[z~]");
  settings.chat_template = false;
  CHECK(shown(R"({"prompt": "q ", "completion": "x"})") == "q [x~]");
  CHECK(shown("prompt,completion\nq, x") == "q[ x~]");
  CHECK(load_examples({"builtin:successor"}, settings, codec, 40).examples->at(9).text == "90~");
}

TEST_CASE_METHOD(Examples, "a prompt's last turn is not learnt when the template prints it differently") {
  const std::string turn = "{{ '<t>' if loop.last }}{{ m.content }}~";
  use("{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}{% else %}" +
      GENERATE_REF(as<std::string>(), turn, "{% generation %}" + turn + "{% endgeneration %}") +
      "{% endif %}{% endfor %}");
  CHECK(shown(R"({"prompt": )" + turns + R"(, "completion": )" + turns + "}") == "qx~ry~q[x~]r[<t>y~]");
}

TEST_CASE_METHOD(Examples, "a learnt turn keeps its thinking, or the row is bad") {
  use("{% for m in messages %}{{ m.content.split('</think>')[-1] }}~{% endfor %}{{ '<think>' if add_generation_prompt "
      "}}");
  CHECK(shown(R"({"prompt": "q", "completion": "<think>t</think>x"})") == "q~<think>[t</think>x~]");
  CHECK(shown(R"({"prompt": "q", "completion": "t</think>x"})") == "q~<think>[t</think>x~]");
  const std::string thinks = R"({"role": "assistant", "content": "x", "reasoning_content": "t"})";
  CHECK_THROWS_WITH(examples(R"({"prompt": "q", "completion": [)" + thinks + "]}"),
                    ContainsSubstring("reasoning_content"));

  const std::string turn = "{{ m.reasoning_content if loop.last }}{{ m.content }}~";
  use("{% for m in messages %}{% if m.role == 'user' %}q~{% else %}" +
      GENERATE_REF(as<std::string>(), turn, "{% generation %}" + turn + "{% endgeneration %}") +
      "{% endif %}{% endfor %}");
  const std::string exchange = R"({"role": "user", "content": "q"}, )" + thinks;
  CHECK(shown(R"({"messages": [)" + exchange + ", " + exchange + "]}") == "q~[tx~]q~[tx~]");
  CHECK(shown(R"({"prompt": [)" + exchange + R"(], "completion": [)" + exchange + "]}") == "q~x~q~[tx~]");
}

TEST_CASE_METHOD(Examples, "a turn whose loss mark is off is not learnt") {
  const auto marked = [&](const std::string& mark) {
    return std::string(chat).insert(chat.find(R"("content": "x")"), mark + ", ");
  };
  if (GENERATE(false, true)) {
    use("{% for m in messages %}<{{ m.role[0] }}>{% if m.role == 'user' %}{{ m.content }}~{% else %}"
        "{% generation %}{{ m.content }}~{% endgeneration %}{% endif %}{% endfor %}");
  }
  for (const char* mark : {R"("weight": 0)", R"("weight": 0.0)", R"("loss_mask": 0)", R"("loss": false)",
                           R"("step_loss_mask": "0")", R"("train": false)", R"("masked": true)"}) {
    CHECK(shown(marked(mark)) == "<u>q~<a>x~<u>r~<a>[y~]");
  }
  CHECK(shown(marked(R"("weight": 1, "loss": null)")) == shown(chat));
  CHECK_THROWS_WITH(examples(marked(R"("weight": 0.5)")), ContainsSubstring("'weight' is neither 0 nor 1"));
}

TEST_CASE_METHOD(Examples, "keys that the user set decide a row's form") {
  const std::string row = R"({"prompt": "q", "completion": "c", "text": "t", "chosen": )" + turns + "}";
  settings.completion_key = "ouput";
  CHECK_THROWS_WITH(examples(row), ContainsSubstring("no key 'ouput'"));
  settings.messages_key = "chosen";
  CHECK(shown(row) == shown(R"({"chosen": )" + turns + "}"));
}

TEST_CASE_METHOD(Examples, "plain text is learnt whole") {
  CHECK(shown(R"({"text": "abc"})") == "a[bc~]");
  CHECK(shown(R"({"text": "abc~"})") == "a[bc~]");
}

TEST_CASE_METHOD(Examples, "bad examples are named by line, or skipped") {
  const auto [row, complaint] = GENERATE(table<std::string, std::string>({
      {R"({"messages": [{"role": "user", "content": "q"}]})", "nothing in it would be learnt"},
      {R"({"question": "q", "answer": "x"})", "the row's keys: question, answer"},
      {R"({"prompt": "q", "completion": null, "text": "q"})", "the completion is empty"},
      {R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": ""}]})", "is empty"},
      {R"({"text": " "})", "is empty"},
      {R"({"prompt": "q", "completion": " "})", "the completion is empty"},
      {R"({"text": ")" + std::string(40, 'a') + "\"}", "41 tokens, over the limit of 40"},
  }));
  CHECK_THROWS_WITH(examples(row + "\n" + chat), ContainsSubstring("jsonl:1: ") && ContainsSubstring(complaint));
  settings.bad_rows = BadRows::skip;
  CHECK(examples(row + "\n" + chat).examples->at(0).row == 1);
}

}  // namespace
}  // namespace troupe
