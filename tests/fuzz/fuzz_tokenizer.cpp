#include <nlohmann/json.hpp>

#include <algorithm>

#include "engines/text/tokenizer/tokenizer.h"
#include "tests/fuzz/fuzzer.h"

/// The first line is a tokenizer.json, and the rest is a text.
void troupe::fuzz(std::string_view input) try {
  const std::size_t line_end = std::min(input.find('\n'), input.size());
  const std::string_view text = input.substr(line_end);
  const Tokenizer tokenizer(nlohmann::json::parse(input.substr(0, line_end)),
                            {{.content = "<s>", .special = true, .lstrip = true, .rstrip = true},
                             {.content = "é", .normalized = true, .single_word = true},
                             {.content = "  "}});
  const std::vector<Token> tokens = tokenizer.encode(text, false);
  std::vector<std::uint8_t> mask;
  expect(tokenizer.encode_spans(text, {{1, 3}, {text.size() / 2, text.size()}}, {}, mask) == tokens,
         "spans change no id");
  expect(mask.size() == tokens.size(), "each token has a mask");
  for (const Token token : tokenizer.encode(text, true)) {
    expect(token >= 0 && static_cast<std::size_t>(token) < tokenizer.vocabulary_size(), "each id is in the vocabulary");
  }
} catch (const nlohmann::json::exception& error) {
  throw InputError(error.what());  // As TextCodec does.
}
