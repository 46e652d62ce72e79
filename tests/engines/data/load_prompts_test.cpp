#include "engines/data/load_prompts.h"

#include <algorithm>
#include <map>
#include <set>

#include "engines/data/prompt_format.h"
#include "engines/data/row_store.h"
#include "tests/engines/data/data_fixture.h"

namespace troupe {
namespace {

using namespace std::string_literals;

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    const auto high = static_cast<char>(unit / 256);
    const auto low = static_cast<char>(unit % 256);
    bytes += {big_endian ? high : low, big_endian ? low : high};
  }
  return bytes;
}

TEST_CASE_METHOD(Data, "harmless variations read alike") {
  const std::string second = "{\"prompt\": \"b\u2028c\U0001F600\", \"label\": 2}";
  const std::u16string wide =
      u"{\"prompt\": \"a\", \"label\": 1}\r\n{\"prompt\": \"b\u2028c\U0001F600\", \"label\": 2}";
  const std::string content =
      GENERATE_REF(good + second + "\n", good + second, "\xef\xbb\xbf\r\n" + good + " \t\r\n\n" + second + "\r\n\r\n",
                   good + "\xef\xbb\xbf" + second, utf16(u"\uFEFF" + wide, false), utf16(u"\uFEFF" + wide, true),
                   good.substr(0, good.size() - 1) + "\r" + second + "\r");
  const LoadedPrompts loaded = load(content);
  REQUIRE(loaded.prompts->size() == 2);
  CHECK(loaded.warnings.empty());
  CHECK(loaded.prompts->at(0).tokens == std::vector<Token>{'a' - ' '});
  const Prompt prompt = loaded.prompts->at(1);
  CHECK(prompt.text == "b\u2028c\U0001F600");
  CHECK(prompt.label == "2");
  CHECK(prompt.row == 1);
}

TEST_CASE_METHOD(Data, "labels keep their value") {
  const std::string label = GENERATE("0", "-3", "18.0", "1e-7", "9007199254740993", "0.10000000000000000001",
                                     "123456789012345678901234567890", "true");
  CHECK(first(R"({"prompt": "a \"1.5\" \\", "n": [-2.5e1, false], "label": )" + label + "}").label == label);
}

TEST_CASE_METHOD(Data, "dotted keys reach nested fields") {
  settings.prompt_key = "turns.1.text";
  settings.label_key = "reward_model.ground_truth";
  const std::string turns = R"({"turns": [0, {"text": "q"}], )";
  CHECK(first(turns + R"("reward_model": {"ground_truth": 2.50}})").label == "2.50");
  CHECK(first(turns + R"("reward_model.ground_truth": "flat"})").label == "flat");
}

TEST_CASE_METHOD(Data, "prompts go through the chat template") {
  settings.chat_template = true;
  const std::string with_system =
      R"({"prompt": [{"role": "system", "content": "own"}, {"role": "user", "content": "q"}], "label": 1})";
  CHECK(first(good).text == "<user>a>");
  CHECK(first(good).tokens.size() == 8);
  settings.system_prompt = "brief";
  CHECK(first(good).text == "<system>brief<user>a>");
  CHECK(first(with_system).text == "<system>own<user>q>");

  limits.max_prompt_tokens = 20;
  CHECK_THROWS_WITH(load(good), ContainsSubstring("21 tokens, over the limit of 20"));
  codec = ascii_codec(false);
  CHECK_THROWS_WITH(load(good), ContainsSubstring("data.chat_template: false"));
}

TEST_CASE_METHOD(Data, "a bad last row is named by its line, with a remedy") {
  const auto [row, complaint] = GENERATE(table<std::string, std::string>({
      {R"({"prompt": "a", "lab)", "write one whole object"},
      {R"({"prompt": "\sqrt{2}", "label": 1})", "write each backslash twice"},
      {R"({"prompt": "\underline{2}", "label": 1})", "write each backslash twice"},
      {R"({"prompt": "a", "label": 1e999})", "put it in quotes"},
      {R"({"prompt": "a", "label": 1,})", "a stray comma"},
      {"```", "Markdown fence"},
      {R"("a")", "not an object"},
      {"{\"prompt\": \"caf\xe9\", \"label\": 1}", "save the file as UTF-8"},
      {R"({"question": "a", "meta": {"id": 1}})", "data.prompt_key to one of the row's keys: question, meta.id"},
      {R"({"prompt": "a", "answer": 1})", "data.label_key to one of the row's keys: prompt, answer"},
      {R"({"prompt": "a", "label": null})", "the label is null"},
      {R"({"prompt": "a", "label": {"value": 1}})", "such as label.value"},
      {R"({"prompt": "a", "label": "bad"})", "label \"bad\": the reward's reason"},
      {R"({"prompt": " ", "label": 1})", "the prompt is empty"},
      {R"({"prompt": [], "label": 1})", "the prompt is empty"},
      {R"({"prompt": 7, "label": 1})", "the prompt is a JSON number"},
      {R"({"prompt": "é", "label": 1})", "no tokens"},
      {R"({"prompt": [{"role": "user", "content": "a"}], "label": 1, "label": 2})", "given twice"},
      {R"({'prompt': 'a', 'label': 1})", "plain double quotes"},
      {R"({"Prompt": "a", "PROMPT": "b", "label": 1})", "two keys could be 'prompt'"},
      {R"({"data": [{"prompt": "a", "label": 1}]})", "wrapped in 'data'"},
      {R"({"prompt": [{"role": "system", "content": "a"}], "label": 1})", "data.chat_template: true"},
      {R"({"prompt": "a", "system": "s", "label": 1})", "system column needs a chat template"},
      {R"({"prompt": "a", "tools": [{"name": "f"}], "label": 1})", "tools need a chat template"},
      {R"({"prompt": "a", "label": "\frac{1}{2}"})", R"(write \\frac)"},
      {R"({"prompt": "Use \boxed{}", "label": 1})", R"(write \\boxed)"},
      {R"({"prompt": "$a\neq b$", "label": 1})", R"(write \\neq)"},
      {R"({"prompt": "a", "images": [{"path": "a.png"}], "label": 1})", "'images' holds image data"},
      {R"({"prompt": "<image>a", "image": null, "label": 1})", "'image' holds image data"},
      {R"({"prompt": "a", "audio": "a.wav", "label": 1})", "'audio' holds audio data"},
      {R"({"prompt": [{"role": "user", "content": [{"type": "image"}]}], "label": 1})", "such as an image"},
      {R"({"label": 1, "prompt": ")" + std::string(61, 'a') + "\"}", "61 tokens"},
      {R"({"prompt": )" + std::string(100'000, '[') + std::string(100'000, ']') + "}", "levels deep"},
  }));
  CHECK_THROWS_WITH(load(good + "\n" + good + row), ContainsSubstring("1 of 3 rows") &&
                                                        ContainsSubstring("data.jsonl:4: ") &&
                                                        ContainsSubstring(complaint));
}

TEST_CASE_METHOD(Data, "each cause of bad rows is reported once, with its first rows and a count of the rest") {
  std::string content = good;
  for (int i = 0; i < 25; ++i) content += "{}\n";
  CHECK_THROWS_WITH(load(content + "[]"), ContainsSubstring("the same at data.jsonl:3; data.jsonl:4;") &&
                                              ContainsSubstring("jsonl:21; and 5 more") &&
                                              ContainsSubstring("jsonl:27: a JSON array") &&
                                              ContainsSubstring("data.bad_rows: skip"));
}

TEST_CASE_METHOD(Data, "a template past its limit is refused at the first row") {
  settings.prompt_template =
      "{{ label }}{% set s = 'a' * 999999 %}{% for i in range(99999) %}{{ s | length }}{% endfor %}";
  settings.bad_rows = BadRows::skip;
  CHECK_THROWS_WITH(load(good + good), ContainsSubstring("jsonl:1: ") && ContainsSubstring("too much work") &&
                                           !ContainsSubstring("jsonl:2"));
}

TEST_CASE_METHOD(Data, "skipped rows are counted, and the others keep their numbers") {
  settings.bad_rows = BadRows::skip;
  const LoadedPrompts loaded = load("broken\n" + good + "{}\n" + good);
  CHECK(loaded.summary.skipped == 2);
  REQUIRE(loaded.prompts->size() == 2);
  CHECK(loaded.prompts->at(0).row == 1);
  CHECK(loaded.prompts->at(1).row == 3);
  CHECK_THAT(loaded.warnings.at(0), ContainsSubstring("2 of 4 rows are skipped") && ContainsSubstring("jsonl:3:"));
  CHECK_THROWS_AS(load("broken\n"), InputError);
}

TEST_CASE_METHOD(Data, "a reward that needs no label takes rows without one") {
  limits.label_problem = nullptr;
  CHECK(first(R"({"prompt": "a"})").label.empty());
}

TEST_CASE_METHOD(Data, "control characters and columns that only look like mistakes are kept") {
  CHECK(load(R"({"prompt": "\\frac12\n\tfine\neq = 1\fThe\tan apple, $5\ne.g. $6", "label": "\\boxed{1}"}
      {"prompt": "a", "image": "python:3.12", "images": [], "system": null, "label": 1})")
            .summary.rows == 2);
}

TEST_CASE_METHOD(Data, "a prompt carries its messages and the row's other fields") {
  const std::string row = R"({"id": 7, "prompt": "a", "label": {"x": [1.50]}, "meta": {"n": NaN}})";
  limits.label_problem = nullptr;
  CHECK(first(row).messages == R"([{"role":"user","content":"a"}])");
  CHECK(first(row).columns == R"({"id":7,"meta":{"n":null}})");
  CHECK(first(row).label == R"({"x":[1.5]})");
  CHECK(first(good).columns.empty());
  settings.chat_template = true;
  settings.system_prompt = "s";
  CHECK(first(good).messages == R"([{"role":"system","content":"s"},{"role":"user","content":"a"}])");
}

TEST_CASE_METHOD(Data, "chats may come as ShareGPT, in parts, or as JSON text") {
  settings.chat_template = true;
  const std::string prompt =
      GENERATE(R"([{"from": "human", "value": "ab"}])",
               R"([{"role": "user", "content": [{"type": "text", "text": "a"}, {"text": "b"}]}])",
               R"("[{\"role\": \"user\", \"content\": \"ab\", \"name\": null}]")");
  CHECK(first(R"({"label": 1, "prompt": )" + prompt + "}").messages == R"([{"role":"user","content":"ab"}])");
  CHECK_THROWS_WITH(load(R"({"label": 1, "prompt": [{"role": "user"}]})"),
                    ContainsSubstring("message 1 of the prompt"));
  CHECK_THROWS_WITH(load(R"({"label": 1, "prompt": "[{'role': 'user', 'content': 'a'}]"})"),
                    ContainsSubstring("json.dumps"));
}

TEST_CASE_METHOD(Data, "a question that the model would not see is a bad row") {
  codec = ascii_codec(true, "{% for m in messages if m.role not in ['judge', 'tool'] %}{{ m.content }}{% endfor %}>");
  settings.chat_template = true;
  const std::string start = R"({"label": 1, "prompt": [{"role": "system", "content": "s"}, )";
  CHECK(first(start + R"({"role": "critic", "content": "q"}]})").text == "sq>");
  CHECK_THROWS_WITH(load(start + R"({"role": "judge", "content": "q"}]})"), ContainsSubstring("the role 'judge'"));
  CHECK_THROWS_WITH(load(start + R"({"role": "tool", "content": "s"}]})"), ContainsSubstring("the role 'tool'"));
  CHECK_THROWS_WITH(load(start + R"({"role": "user", "content": ""}]})"), ContainsSubstring("the prompt is empty"));
}

TEST_CASE_METHOD(Data, "a text that starts with BOS does not get another") {
  codec = std::make_shared<TextCodec>("bos", std::map<std::string, std::string>{{"tokenizer.json", R"({
      "pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": {"^": 0, "a": 1}, "merges": []},
      "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "^"}}, {"Sequence": {}}],
                         "special_tokens": {"^": {"ids": [0]}}}})"}});
  CHECK(first(good).tokens == std::vector<Token>{0, 1});
  CHECK(first(R"({"prompt": "^a", "label": 1})").tokens == std::vector<Token>{0, 1});
}

TEST_CASE_METHOD(Data, "a prompt template reads the row's fields, and a missing one is a mistake") {
  settings.prompt_template = "{{ the_sum }} of {{ n.a }}, {{ x * 2 }}{{ '!' if hint }} \\boxed{}";
  CHECK(first(R"({"The Sum": "s", "n": {"a": 1}, "x": 2.50, "label": 1})").text == "s of 1, 5.0 \\boxed{}");
  CHECK_THROWS_WITH(load(good), ContainsSubstring("'the_sum', which is undefined; the row's keys: prompt, label"));
  CHECK_THROWS_WITH(check_prompt_template("{question}"), ContainsSubstring("double braces"));
  CHECK_THROWS_WITH(check_prompt_template("\n{{ a"), ContainsSubstring("line 2"));
}

TEST_CASE_METHOD(Data, "a null or missing field does not reach the prompt through a filter, a join or a condition") {
  const auto filled = [&](const std::string& expression) {
    settings.prompt_template = "{{ q }}{{ " + expression + " }}";
    return first(R"({"q": "1", "c": null, "label": 1})").text;
  };
  for (const char* expression : {"c | trim",
                                 "q ~ c",
                                 "c if q else ''",
                                 "c | trim | upper",
                                 "q + c | string",
                                 "'' or c | trim",
                                 "'%s' % c",
                                 "'%s %s' % (q, c)",
                                 "'%s' | format(c)",
                                 "'{}'.format(c)",
                                 "'{x}'.format(x=c)",
                                 "[q, c] | join",
                                 "' '.join([q, c])",
                                 "q | replace('1', c)",
                                 "c | trim or 'n/a'",
                                 "c is defined and c | trim",
                                 "[q, c] | map('trim') | join",
                                 "[{'t': c}] | join(attribute='t')",
                                 "'%(c)s' % {'c': c}",
                                 "'{c}'.format(**{'c': c})",
                                 "(q ~ c).strip()",
                                 "'A' if c | trim else 'B'"}) {
    CHECK_THROWS_WITH(filled(expression), ContainsSubstring("found none"));
  }
  for (const char* expression : {"typo | trim", "q ~ typo", "typo if q", "typo | join", "[q, typo] | join",
                                 "'{}'.format(typo)", "'%s%s' % (q, typo)", "(q ~ typo).strip()"}) {
    CHECK_THROWS_WITH(filled(expression), ContainsSubstring("'typo', which is undefined"));
  }
  CHECK(filled("q ~ ('!' if typo | trim)") == "11");
  CHECK(filled("[q, c, typo] | select | join(', ')") == "11");
  CHECK(filled("'{q}'.format(q=q, c=c, t=typo)") == "11");
  CHECK(filled("'%s' % [1, c]") == "1[1, None]");
  CHECK(filled("[1, c] | tojson") == "1[1, null]");
  CHECK(filled("typo | trim or 'n/a'") == "1n/a");
  CHECK(filled("c is none and c == none") == "1True");
  CHECK(filled("{'a': 'A'}[c] | default('?')") == "1?");
  CHECK(filled("'%s!' % (c or '')") == "1!");
  CHECK(filled("'A' if typo | trim == '' else 'B'") == "1A");
  CHECK(filled("c | default('?', true) | trim") == "1?");
}

TEST_CASE_METHOD(Data, "a long integer keeps its digits in the prompt and in the columns") {
  settings.prompt_template = "{{ n }}";
  const Prompt prompt = first(R"({"n": -123456789012345678901234567890, "x": 1e30, "label": 1})");
  CHECK(prompt.text == "-123456789012345678901234567890");
  CHECK(prompt.columns == R"({"n":"-123456789012345678901234567890","x":1e+30})");
}

TEST_CASE_METHOD(Data, "a prompt template formats a table's numbers, and does not calculate with their text") {
  const auto filled = [&](const std::string& expression) {
    settings.prompt_template = "{{ " + expression + " }}";
    return first("n,word,label\n1.256,x,1\n", "a.csv").text;
  };
  CHECK(filled("n | float | round(2)") == "1.26");
  CHECK(filled("'%.1f' | format(n | float)") == "1.3");
  CHECK(filled("word * 2 ~ '0' * 2 ~ word | int(7)") == "xx007");
  CHECK_THROWS_WITH(filled("n * 2"), ContainsSubstring("'1.256' is text"));
  CHECK_THROWS_WITH(filled("n + label"), ContainsSubstring("'1.256' is text"));
  CHECK_THROWS_WITH(filled("word | float"), ContainsSubstring("'x' is not a number"));
}

TEST_CASE_METHOD(Data, "the chat template gets the config's variables, the row's, and its tools") {
  codec = ascii_codec(true, "{{ think }},{{ tools | tojson }}{{ messages[0].content }}");
  settings.chat_template = true;
  settings.chat_template_kwargs = R"({"think": false})";
  const std::string start = R"({"prompt": "a", "label": 1, )";
  CHECK(first(start + R"("tools": []})").text == "False,nulla");
  const Prompt own = first(start + R"("tools": "[{\"f\": 1}]", "chat_template_kwargs": {"think": true}})");
  CHECK(own.text == R"(True,[{"f": 1}]a)");
  CHECK(codec->render_chat(nlohmann::ordered_json::parse(own.messages), chat_variables(settings, own.columns)) ==
        own.text);
  CHECK_THROWS_WITH(load(start + R"("tools": ["saw"]})"), ContainsSubstring("data.tools_key"));
}

TEST_CASE_METHOD(Data, "many rows keep their order, and give percentiles and a checksum") {
  limits.max_prompt_tokens = 100;
  std::string content;
  for (std::size_t i = 0; i < 20'000; ++i) {
    content += R"({"prompt": ")" + std::string(1 + i % 100, 'a') + R"(", "label": )" + std::to_string(i) + "}\n";
  }
  const LoadedPrompts loaded = load(content);
  for (std::size_t i = 0; i < 20'000; i += 997) CHECK(loaded.prompts->at(i).label == std::to_string(i));
  const DataSummary& summary = loaded.summary;
  CHECK(std::vector{summary.shortest, summary.median, summary.p90, summary.p99, summary.longest} ==
        std::vector<std::size_t>{1, 50, 90, 99, 100});
  CHECK(load(good).summary.checksum == load("Label,Prompt\n1,a", "a.csv").summary.checksum);
  CHECK(load(good).summary.checksum != load("label,prompt\n2,a", "a.csv").summary.checksum);
}

TEST_CASE_METHOD(Data, "a second checksum covers every column, in any format and order") {
  const auto sum = [&](const std::string& content, const std::string& name = "data.jsonl") {
    return load(content, name).summary.columns_checksum;
  };
  const std::uint64_t first = sum(R"({"prompt": "a", "label": 1, "tests": {"in": [1, 2], "out": 3}})");
  CHECK(first == sum(R"({"tests": {"out": 3, "in": [1, 2]}, "note": null, "label": 1, "prompt": "a"})"));
  CHECK(first == sum("Label,Prompt,tests,note\n"
                     R"(1,a,"{""in"": [1, 2], ""out"": 3}",)",
                     "a.csv"));
  CHECK(first != sum(R"({"prompt": "a", "label": 1, "tests": {"in": [2, 1], "out": 3}})"));
  CHECK(first != sum(R"({"prompt": "a", "label": 1, "tests": {"out": [1, 2], "in": 3}})"));
  CHECK(first != sum(R"({"prompt": "a", "label": 1, "cases": {"in": [1, 2], "out": 3}})"));
}

TEST_CASE_METHOD(Data, "a row that lacks a column which the reward reads is bad") {
  limits.needed_columns = {"tests"};
  CHECK_THROWS_WITH(load(R"({"prompt": "a", "label": 1, "tests": null})"
                         "\n" +
                         good),
                    ContainsSubstring("1 of 2 rows") && ContainsSubstring("jsonl:2: no key 'tests'"));
}

TEST_CASE("rows beyond the store's memory are read back from its file") {
  RowStore store(10);
  for (std::size_t i = 0; i < 30; ++i) store.add(2 * i, std::string(i % 13, static_cast<char>('a' + i)));
  for (std::size_t i = 0; i < 30; ++i) {
    CHECK(store.json(i) == std::string(i % 13, static_cast<char>('a' + i)));
    CHECK(store.number(i) == 2 * i);
  }
}

TEST_CASE_METHOD(Data, "the successor task wraps around") {
  const auto prompts = open(GENERATE("builtin:successor", "builtin:successor:eval")).prompts;
  std::string pairs;
  for (std::size_t i = 0; i < prompts->size(); ++i) pairs += prompts->at(i).text + prompts->at(i).label + " ";
  CHECK(pairs == "01 12 23 34 45 56 67 78 89 90 ");
}

TEST_CASE_METHOD(Data, "the largest task holds its evaluation out, and no constant answer or position does well") {
  std::set<std::set<std::string>> seen;
  for (const char* source : {"builtin:largest", "builtin:largest:eval"}) {
    const auto prompts = open(source).prompts;
    std::map<std::string, std::size_t> by_label;
    std::map<std::size_t, std::size_t> by_position;
    for (std::size_t i = 0; i < prompts->size(); ++i) {
      const Prompt prompt = prompts->at(i);
      const std::set numbers{prompt.text.substr(15, 2), prompt.text.substr(19, 2), prompt.text.substr(23, 2)};
      REQUIRE(prompt.label == *numbers.rbegin());
      REQUIRE(seen.insert(numbers).second);
      ++by_label[prompt.label];
      ++by_position[prompt.text.find(prompt.label)];
    }
    for (const auto& [label, count] : by_label) CHECK(count * 100 <= prompts->size() * 6);
    for (const auto& [position, count] : by_position) CHECK(count * 100 <= prompts->size() * 40);
  }
  CHECK(seen.size() == 4200);
}

}  // namespace
}  // namespace troupe
