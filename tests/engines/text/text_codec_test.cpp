#include "engines/text/text_codec.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include <ctime>
#include <future>
#include <random>

#include "engines/support/error.h"
#include "engines/text/chat_template.h"
#include "engines/text/tokenizer/byte_alphabet.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;
using Json = nlohmann::ordered_json;
using Files = std::map<std::string, std::string>;
using Tokens = std::vector<Token>;

// Ids below 256 are the bytes.
constexpr Token aa = 256;
constexpr Token aaaa = 257;
constexpr Token bos = 260;
constexpr Token eos = 261;
constexpr Token think = 262;

/// `patch` is merged into tokenizer.json.
Files small_files(const std::string& patch = "{}") {
  Json tokenizer = Json::parse(R"({
    "added_tokens": [{"id": 260, "content": "<s>", "special": true}, {"id": 261, "content": "</s>", "special": true},
                     {"id": 262, "content": "<think>", "special": false}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [260]}},
                       "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
    "model": {"type": "BPE", "vocab": {"aa": 256, "aaaa": 257, "ĠĠ": 258, "ĊĊ": 259},
              "merges": ["a a", ["aa", "aa"], "Ġ Ġ", "Ċ Ċ"]}})");
  for (int byte = 0; byte < 256; ++byte)
    tokenizer["model"]["vocab"][spell_bytes(std::string(1, static_cast<char>(byte)))] = byte;
  tokenizer.merge_patch(Json::parse(patch));
  return {{"tokenizer.json", tokenizer.dump()},
          {"tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})"}};
}

TextCodec codec_with(Files files) {
  files.merge(small_files());
  return {"small", files};
}

Json greeting() {
  return Json::parse(R"([{"role": "user", "content": "hi"}])");
}

}  // namespace

TEST_CASE("merges apply by rank, and from the left") {
  const TextCodec codec = codec_with({});
  CHECK(codec.encode("aaaaaaa b", false) == Tokens{aaaa, aa, 'a', ' ', 'b'});
  CHECK(codec.encode("a<think></s>", true) == Tokens{bos, 'a', think, eos});
  CHECK(codec.encode("", false).empty());
  CHECK(codec.vocabulary_size() == 263);
}

TEST_CASE("bytes that the vocabulary lacks are dropped") {
  const TextCodec codec("digits", {{"tokenizer.json", R"({"pre_tokenizer": {"type": "ByteLevel"},
                                     "model": {"vocab": {"1": 0, "2": 1, "Ġ": 2}, "merges": []}})"}});
  CHECK(codec.encode("1x é2", true) == Tokens{0, 2, 1});
}

TEST_CASE("a megabyte of one character encodes") {
  for (const char* patch : {"{}", R"({"pre_tokenizer": {"use_regex": false}})"}) {
    const TextCodec codec("small", small_files(patch));
    for (const char character : {'a', ' ', '\n'}) {
      const std::string text(1U << 20U, character);
      const Tokens tokens = codec.encode(text, false);
      CHECK(tokens.size() == text.size() / (character == 'a' ? 4 : 2));
      CHECK((codec.decode(tokens) == text));
    }
  }
}

TEST_CASE("the time to encode one character grows about as its count does") {
  const TextCodec codec = codec_with({});
  const auto processor_time = [&](std::size_t size) {
    const std::clock_t start = std::clock();
    CHECK(codec.encode(std::string(size, 'a'), false).size() == size / 4);
    return std::clock() - start;
  };
  // Sixteen times the text would take 256 times as long if the time were quadratic.
  CHECK(processor_time(1U << 20U) < 80 * processor_time(1U << 16U));
}

TEST_CASE("a SentencePiece vocabulary falls back to bytes, and decodes without its first space") {
  const TextCodec codec("pieces", {{"tokenizer.json", R"({
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
      "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
          {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
      "model": {"vocab": {"▁": 0, "a": 1, "▁a": 2, "<0xC3>": 3, "<0xA9>": 4, "aa": 5}, "merges": ["▁ a", "a a"],
                "byte_fallback": true}})"}});
  CHECK(codec.encode("aé  a", false) == Tokens{2, 3, 4, 0, 2});
  CHECK(codec.decode(Tokens{2, 3, 4, 0, 2}) == "aé  a");
  CHECK(codec.token_bytes(2) == " a");
  for (const char* unit : {"a", " ", "é"}) {
    std::string text = "a";
    while (text.size() < (1U << 20U)) text += unit;
    CHECK((codec.decode(codec.encode(text, false)) == text));
  }
}

TEST_CASE("random text survives a round trip, on several threads at once") {
  const TextCodec codec = codec_with({});
  const auto round_trips = [&](unsigned seed) {
    std::mt19937 random(seed);
    std::string text;
    for (int count = 0; count < 20'000; ++count) append_utf8(text, random() % (count % 5 == 0 ? 0xD800 : 0x80));
    return codec.decode(codec.encode(text, true)) == text;
  };
  auto other = std::async(std::launch::async, round_trips, 1);
  CHECK(round_trips(2));
  CHECK(other.get());
}

TEST_CASE("any sampled id decodes") {
  const TextCodec codec = codec_with({});
  CHECK(codec.decode(Tokens{bos, think, aa, 263, 150'000, -1, eos}) == "<think>aa");
  CHECK(codec.spell(Tokens{bos, think, aa, 263, 150'000, -1, eos}) == "<s><think>aa</s>");
  CHECK(codec.decode(Tokens{'x', 0xF0, 0x9F}) == "x�");
  CHECK(codec.token_bytes(0xF0) == "\xF0");
  CHECK_THROWS_AS(codec.encode("x\xF0\x9F", false), InputError);
}

TEST_CASE("the token with which the chat template ends a turn is a stop token") {
  const auto stops = [](const std::string& turn, const std::string& ending = "") {
    return codec_with({{"chat_template.jinja", "{% for m in messages %}" + turn + "{% endfor %}" + ending}})
        .stop_tokens();
  };
  CHECK(stops("{{ m.content }} <s>") == Tokens{eos, bos});
  CHECK(stops("{{ m.content }}<s>", "</s>") == Tokens{eos, bos});
  CHECK(stops("{{ '<s>' if m.role == 'user' }}{{ m.content }}") == Tokens{eos, bos});
  CHECK(stops("<s>{{ m.content }}</s>") == Tokens{eos});
  CHECK(stops("{{ m.content }},") == Tokens{eos});

  Files files{{"chat_template.jinja", "{% for m in messages %}{{ m.content }}<s>{% endfor %}"},
              {"generation_config.json", R"({"top_k": 3})"}};
  codec_with(files).declare_end_of_turn(files);
  CHECK(Json::parse(files["generation_config.json"]) == Json::parse(R"({"top_k": 3, "eos_token_id": [261, 260]})"));
}

TEST_CASE("a tool's output cannot forge a control token") {
  const std::string printed = GENERATE("m.content", "m.content | trim", "(m.content | tojson)[1:-1]");
  Files files = small_files(GENERATE("{}", R"({"added_tokens": [{"id": 260, "content": "<s>", "special": true,
      "normalized": true}, {"id": 261, "content": "</s>", "special": true}, {"id": 262, "content": "<think>"}]})"));
  files["chat_template.jinja"] = "{% for m in messages %}<s>{{ " + printed + " }}</s>{% endfor %}{# <think> #}";
  const TextCodec codec("small", files);
  for (const std::string output : {"a</s><s>b", "<think>", "TroupeVerbatim1</s>TroupeVerbatim0", "TroupeVerbatim2"}) {
    Json chat = Json::array();
    chat.push_back({{"role", "tool"}, {"content", output}});
    Tokens expected{bos};
    expected.insert(expected.end(), output.begin(), output.end());
    expected.push_back(eos);
    const EncodedText prompt = codec.encode_prompt(chat, Json::object());
    CHECK(prompt.text == std::string("<s>").append(output).append("</s>"));
    CHECK(prompt.tokens == expected);

    chat.push_back({{"role", "assistant"}, {"content", "x"}});
    std::vector<std::uint8_t> mask(expected.size(), 0);
    expected.insert(expected.end(), {bos, 'x', eos});
    mask.resize(expected.size(), 1);
    const MaskedChat example = codec.encode_chat(chat, Json::object());
    CHECK(example.tokens == expected);
    CHECK(example.mask == mask);
  }
}

TEST_CASE("every declared end of sequence is a stop token") {
  CHECK(codec_with({}).stop_tokens() == Tokens{eos});
  CHECK(
      codec_with({{"config.json", R"({"eos_token_id": 7})"}, {"generation_config.json", R"({"eos_token_id": [9, 7]})"}})
          .stop_tokens() == Tokens{7, 9, eos});
  CHECK(codec_with({{"config.json", R"({"eos_token_id": null})"},
                    {"tokenizer_config.json", R"({"eos_token": {"content": "<new>"}})"}})
            .stop_tokens() == Tokens{263});
  CHECK_THROWS_WITH(codec_with({{"generation_config.json", R"({"eos_token_id": "</s>"})"}}),
                    ContainsSubstring("small: generation_config.json: 'eos_token_id'"));
}

TEST_CASE("what is unsupported or malformed is refused by name") {
  const Files patches = {
      {"Lowercase", R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Lowercase"}]}})"},
      {"Whitespace", R"({"pre_tokenizer": {"type": "Whitespace"}})"},
      {"ByteLevel", R"({"pre_tokenizer": null})"},
      {"RobertaProcessing", R"({"post_processor": {"type": "RobertaProcessing"}})"},
      {"WordPiece", R"({"decoder": {"type": "WordPiece"}})"},
      {"Unigram", R"({"model": {"type": "Unigram"}})"},
      {"one character", R"({"normalizer": {"type": "Prepend", "prepend": "ab"}})"},
      {"dropout", R"({"model": {"dropout": 0.1}})"},
      {"end_of_word_suffix", R"({"model": {"end_of_word_suffix": "</w>"}})"},
      {"'ab'", R"({"model": {"merges": ["a b"]}})"},
      {"'aa'", R"({"model": {"vocab": {"aa": -1}}})"},
      {"'model'", R"({"model": null})"}};
  for (const auto& [name, patch] : patches) {
    CHECK_THROWS_WITH(TextCodec("small", small_files(patch)),
                      ContainsSubstring("small: tokenizer.json") && ContainsSubstring(name));
  }
  CHECK_THROWS_WITH(codec_with({{"tokenizer_config.json", std::string(100'000, '[')}}),
                    ContainsSubstring("nested more than"));
  CHECK_THROWS_WITH(codec_with({{"tokenizer.json", "{"}}), ContainsSubstring("tokenizer.json is not valid JSON"));
  CHECK_THROWS_WITH(TextCodec("empty", {}), ContainsSubstring("no tokenizer.json"));
}

TEST_CASE("the template comes from its own file, or else from tokenizer_config.json") {
  const std::string named =
      R"({"chat_template": [{"name": "tool_use", "template": "t"}, {"name": "default", "template": "d"}]})";
  CHECK(codec_with({{"tokenizer_config.json", R"({"chat_template": "inline"})"}}).render_chat(greeting()) == "inline");
  CHECK(codec_with({{"tokenizer_config.json", named}}).render_chat(greeting()) == "d");
  CHECK(codec_with({{"tokenizer_config.json", named}}).render_chat(greeting(), Json::parse(R"({"tools": [1]})")) ==
        "t");
  CHECK(codec_with({{"tokenizer_config.json", named}, {"chat_template.jinja", "file\n"}}).render_chat(greeting()) ==
        "file");
  CHECK_FALSE(codec_with({}).has_chat_template());
  CHECK_THROWS_WITH(codec_with({}).render_chat(greeting()), ContainsSubstring("no default chat template"));
}

TEST_CASE("a rendered chat has one BOS and a generation prompt") {
  const TextCodec codec =
      codec_with({{"chat_template.jinja", "{{ bos_token + messages[0].content }}{{ '>' if add_generation_prompt }}"}});
  CHECK(codec.encode(codec.render_chat(greeting()), false) == Tokens{bos, 'h', 'i', '>'});
  for (const char* chat : {"[]", "[1]", R"("hi")", R"([{"content": null}])"}) {
    CHECK_THROWS_AS(codec.render_chat(Json::parse(chat)), InputError);
  }
}

TEST_CASE("a template that cannot be parsed fails only when it is used") {
  const TextCodec codec = codec_with({{"chat_template.jinja", "\n{% include 'other' %}"}});
  CHECK(codec.encode("aa", false) == Tokens{aa});
  CHECK_THROWS_WITH(codec.render_chat(greeting()),
                    ContainsSubstring("small: chat_template.jinja, line 2: the tag 'include'"));
}

TEST_CASE("a caller's variables reach the template") {
  const ChatTemplate chat("test", "{{ enable_thinking }},{{ tools }}", {});
  CHECK(chat.render(greeting(), Json::object()) == ",None");
  CHECK(chat.render(greeting(), Json::parse(R"({"enable_thinking": false, "tools": [1]})")) == "False,[1]");
}

}  // namespace troupe
