#include "engines/data/load_prompts.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <set>

#include "engines/support/error.h"
#include "engines/support/files.h"
#include "engines/text/text_codec.h"
#include "tests/helpers/temp_folder.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;
using namespace std::string_literals;

/// One token for each printable ASCII character, whose id is its code less 32.
std::shared_ptr<const TextCodec> ascii_codec(bool with_template) {
  auto tokenizer = nlohmann::json::parse(R"({
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"},
      "added_tokens": [], "model": {"type": "BPE", "vocab": {"Ġ": 0}, "merges": []}})");
  for (char c = '!'; c <= '~'; ++c) tokenizer["model"]["vocab"][std::string(1, c)] = c - ' ';
  std::map<std::string, std::string> files{{"tokenizer.json", tokenizer.dump()},
                                           {"config.json", R"({"eos_token_id": 94})"}};
  if (with_template) files["chat_template.jinja"] = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}>";
  return std::make_shared<TextCodec>("ascii", files);
}

struct Data {
  [[nodiscard]] LoadedPrompts load(const std::string& content, const std::string& name = "data.jsonl") const {
    write_file(folder / name, content);
    return open(folder / name);
  }

  [[nodiscard]] LoadedPrompts open(const std::string& source) const {
    return load_prompts(source, settings, codec, limits);
  }

  [[nodiscard]] Prompt first(const std::string& content) const { return load(content).prompts->at(0); }

  testing::TempFolder folder;
  DataSettings settings{.chat_template = false};
  std::shared_ptr<const TextCodec> codec = ascii_codec(true);
  PromptLimits limits{.max_prompt_tokens = 60, .label_problem = [](const std::string& label) {
                        return label == "bad" ? std::optional("the reward's reason"s) : std::nullopt;
                      }};
  std::string good = R"({"prompt": "a", "label": "1"})"s + "\n";
};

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
                   utf16(wide, false), good.substr(0, good.size() - 1) + "\r" + second + "\r");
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
      {R"({"prompt": "a", "lab)", "write one whole object a line"},
      {R"({"prompt": "\sqrt{2}", "label": 1})", "write each backslash twice"},
      {R"({"prompt": "\underline{2}", "label": 1})", "write each backslash twice"},
      {R"({"prompt": "a", "label": 1e999})", "put it in quotes"},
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
      {R"({"prompt": [{"from": "human", "value": "a"}], "label": 1})", "message 1 of the prompt is malformed"},
      {R"({"prompt": [{"role": "user", "content": "a"}], "label": 1})", "data.chat_template: true"},
      {R"({"label": 1, "prompt": ")" + std::string(61, 'a') + "\"}", "61 tokens"},
      {R"({"prompt": )" + std::string(100'000, '[') + std::string(100'000, ']') + "}", "levels deep"},
  }));
  CHECK_THROWS_WITH(load(good + "\n" + good + row), ContainsSubstring("1 of 3 rows") &&
                                                        ContainsSubstring("data.jsonl:4: ") &&
                                                        ContainsSubstring(complaint));
}

TEST_CASE_METHOD(Data, "the first bad rows are listed and the rest counted") {
  std::string content = good;
  for (int i = 0; i < 25; ++i) content += "{}\n";
  CHECK_THROWS_WITH(load(content), ContainsSubstring("jsonl:21:") && !ContainsSubstring("jsonl:22:") &&
                                       ContainsSubstring("and 5 more") && ContainsSubstring("data.bad_rows: skip"));
}

TEST_CASE_METHOD(Data, "skipped rows are counted, and the others keep their numbers") {
  settings.bad_rows = BadRows::skip;
  const LoadedPrompts loaded = load("broken\n" + good + "{}\n" + good);
  CHECK(loaded.skipped == 2);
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

TEST_CASE_METHOD(Data, "likely mistakes draw one warning each") {
  settings.chat_template = true;
  const LoadedPrompts loaded = load(R"({"prompt": "\\frac12\n\tfine", "label": "\\boxed{1}"}
      {"prompt": "a", "label": "\frac{1}{2}"}
      {"prompt": [{"role": "user", "content": "Use \boxed{}"}], "label": 1}
      {"prompt": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "1"}], "label": 1})");
  REQUIRE(loaded.warnings.size() == 2);
  CHECK_THAT(loaded.warnings[0], ContainsSubstring("jsonl:2 (and 1 more): a LaTeX command"));
  CHECK_THAT(loaded.warnings[1], ContainsSubstring("jsonl:4: the prompt ends with an assistant message"));
}

TEST_CASE_METHOD(Data, "other formats are refused by name") {
  CHECK_THROWS_WITH(load("", "a.parquet"), ContainsSubstring("is Parquet"));
  CHECK_THROWS_WITH(load("PAR1...."), ContainsSubstring("is Parquet"));
  CHECK_THROWS_WITH(load("prompt,label\n", "a.csv"), ContainsSubstring("is CSV"));
  CHECK_THROWS_WITH(load("\x1f\x8b\x08"), ContainsSubstring("gzip"));
  CHECK_THROWS_WITH(load(" [" + good + "]"), ContainsSubstring("a JSON array"));
  CHECK_THROWS_WITH(load("{\n  \"prompt\": \"a\"\n}"), ContainsSubstring("several lines"));
  CHECK_THROWS_WITH(load("\xff\xfe\0\0{\0\0\0"s), ContainsSubstring("UTF-32"));
  CHECK_THROWS_WITH(load("\xff\xfe{"), ContainsSubstring("damaged UTF-16"));
  CHECK_THROWS_WITH(load("\n"), ContainsSubstring("has no rows"));
  CHECK_THROWS_WITH(open("hf://datasets/acme/sums"), ContainsSubstring("hub dataset"));
  CHECK_THROWS_WITH(open(folder / "absent.jsonl"), ContainsSubstring("absent.jsonl: cannot be read"));
  CHECK_THROWS_WITH(open("builtin:largest:test"), ContainsSubstring("choose NAME from: difference largest successor"));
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
