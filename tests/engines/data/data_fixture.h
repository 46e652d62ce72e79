#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include <map>

#include "engines/data/load_prompts.h"
#include "engines/support/error.h"
#include "engines/support/files.h"
#include "engines/text/text_codec.h"
#include "tests/helpers/temp_folder.h"

namespace troupe {

using Catch::Matchers::ContainsSubstring;

/// One token for each printable ASCII character, whose id is its code less 32.
inline std::shared_ptr<const TextCodec> ascii_codec(
    bool with_template,
    const std::string& source = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}>") {
  auto tokenizer = nlohmann::json::parse(R"({
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"},
      "added_tokens": [], "model": {"type": "BPE", "vocab": {"Ġ": 0}, "merges": []}})");
  for (char c = '!'; c <= '~'; ++c) tokenizer["model"]["vocab"][std::string(1, c)] = c - ' ';
  std::map<std::string, std::string> files{{"tokenizer.json", tokenizer.dump()},
                                           {"config.json", R"({"eos_token_id": 94})"}};
  if (with_template) files["chat_template.jinja"] = source;
  return std::make_shared<TextCodec>("ascii", files);
}

struct Data {
  [[nodiscard]] LoadedPrompts load(const std::string& content, const std::string& name = "data.jsonl") const {
    write_file(folder / name, content);
    return open(folder / name);
  }

  [[nodiscard]] LoadedPrompts open(const std::string& source) const {
    return load_prompts({source}, settings, codec, limits);
  }

  [[nodiscard]] Prompt first(const std::string& content, const std::string& name = "data.jsonl") const {
    return load(content, name).prompts->at(0);
  }

  testing::TempFolder folder;
  DataSettings settings{.chat_template = false};
  std::shared_ptr<const TextCodec> codec = ascii_codec(true);
  PromptLimits limits{.max_prompt_tokens = 60, .label_problem = [](const std::string& label) {
                        return label == "bad" ? std::optional<std::string>("the reward's reason") : std::nullopt;
                      }};
  std::string good = R"({"prompt": "a", "label": "1"})"
                     "\n";
};

}  // namespace troupe
