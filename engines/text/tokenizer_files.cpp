#include "engines/text/tokenizer_files.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "engines/support/error.h"
#include "engines/text/settings.h"

namespace troupe {
namespace {

using nlohmann::json;
using Files = std::map<std::string, std::string>;

enum class TokenizerClass : std::uint8_t { generic, gpt2, qwen2 };

constexpr std::array standard_names = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};
constexpr const char* qwen2_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

json parse_object(const Files& files, const std::string& name) {
  const auto file = files.find(name);
  if (file == files.end()) return {};
  try {
    json parsed = json::parse(file->second);
    if (!parsed.is_object()) throw InputError(name + " must hold a JSON object; download or export it again");
    return parsed;
  } catch (const json::exception& error) {
    throw InputError(name + " is not valid JSON; download or export it again: " + error.what());
  }
}

TokenizerClass choose_class(const TokenizerFiles& files) {
  const std::string model_type = text_setting(files.config, "model_type");
  // transformers distrusts the class that Qwen2 checkpoints declare.
  if (model_type == "qwen2") return TokenizerClass::qwen2;

  std::string name = text_setting(files.tokenizer_config, "tokenizer_class");
  if (name.empty()) name = text_setting(files.config, "tokenizer_class");
  if (name.ends_with("Fast")) name.resize(name.size() - std::string_view("Fast").size());
  if (name == "GPT2Tokenizer" || (name.empty() && model_type == "gpt2")) return TokenizerClass::gpt2;
  if (name == "Qwen2Tokenizer" || (name.empty() && model_type == "qwen3")) return TokenizerClass::qwen2;
  if (name.empty() || name == "TokenizersBackend" || name == "PreTrainedTokenizer" || name == "LlamaTokenizer") {
    return TokenizerClass::generic;
  }
  refuse_tokenizer("the tokenizer_class '" + name + "'");
}

/// These classes keep only the vocabulary, merges and post-processor. So SmolLM2 loses its Digits stage.
void replace_stages(TokenizerClass type, TokenizerFiles& files) {
  json& tokenizer = files.tokenizer;
  for (const char* key : {"dropout", "unk_token", "ignore_merges"}) tokenizer.at("model").erase(key);
  const json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", flag_setting(files.tokenizer_config, "add_prefix_space")},
                           {"use_regex", type == TokenizerClass::gpt2}};
  tokenizer["decoder"] = byte_level;
  if (type == TokenizerClass::gpt2) {
    tokenizer["normalizer"] = nullptr;
    tokenizer["pre_tokenizer"] = byte_level;
    return;
  }
  const json split = {{"type", "Split"}, {"pattern", {{"Regex", qwen2_pattern}}}, {"behavior", "Isolated"}};
  tokenizer["normalizer"] = {{"type", "NFC"}};
  tokenizer["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", {split, byte_level}}};
}

/// tokenizer_config.json over the class's defaults. Older folders keep part of it in special_tokens_map.json.
json gather_settings(TokenizerClass type, const TokenizerFiles& files) {
  json settings = json::object();
  if (type != TokenizerClass::generic) {
    for (const char* name : {"unk_token", "eos_token", type == TokenizerClass::gpt2 ? "bos_token" : "pad_token"}) {
      settings[name] = "<|endoftext|>";
    }
  }
  if (!files.tokenizer_config.is_null()) settings.update(files.tokenizer_config);
  if (!settings.contains("added_tokens_decoder") && !files.special_tokens_map.is_null()) {
    settings.update(files.special_tokens_map);
  }
  for (const std::string key : {"split_special_tokens", "sanitize_control_tokens"}) {
    if (flag_setting(settings, key)) {
      throw InputError("'" + key + "' is not supported; set it to false");
    }
  }
  return settings;
}

AddedToken read_token(const json& token, bool special_by_default) {
  if (token.is_string()) return {.content = token.get<std::string>(), .special = true};
  const bool special = flag_setting(token, "special", special_by_default);
  return {.content = token.at("content").get<std::string>(),
          .special = special,
          .normalized = flag_setting(token, "normalized", !special),
          .lstrip = flag_setting(token, "lstrip"),
          .rstrip = flag_setting(token, "rstrip"),
          .single_word = flag_setting(token, "single_word")};
}

/// The named tokens first, then those that only this model has.
std::vector<AddedToken> read_special_tokens(const json& settings, std::map<std::string, std::string>& named) {
  std::vector<AddedToken> tokens;
  const auto add_named = [&](const std::string& name, const json& token) {
    if (named.contains(name) || (!token.is_string() && !token.contains("content"))) return;
    tokens.push_back(read_token(token, true));
    named[name] = tokens.back().content;
  };
  for (const char* name : standard_names) add_named(name, setting(settings, name));
  for (const auto& [name, value] : settings.items()) {
    if (name.ends_with("_token")) add_named(name, value);
  }
  const json& extra = setting(settings, "extra_special_tokens");
  if (extra.is_object() && !extra.empty()) {
    for (const auto& [name, value] : extra.items()) add_named(name, value);
  } else {
    for (const json& token : extra.empty() ? setting(settings, "additional_special_tokens") : extra) {
      tokens.push_back(read_token(token, true));
    }
  }
  return tokens;
}

bool has_content(const std::vector<AddedToken>& tokens, const std::string& content) {
  return std::ranges::find(tokens, content, &AddedToken::content) != tokens.end();
}

std::map<std::int64_t, AddedToken> read_tokens_by_id(const TokenizerFiles& files, const json& settings,
                                                     const std::vector<AddedToken>& special_tokens) {
  std::map<std::int64_t, AddedToken> tokens;
  if (settings.contains("added_tokens_decoder")) {
    for (const auto& [id, token] : settings["added_tokens_decoder"].items()) {
      tokens[json::parse(id).get<std::int64_t>()] = read_token(token, false);
    }
    return tokens;
  }
  for (const auto& [content, id] : files.added_tokens.items()) {
    const bool special = has_content(special_tokens, content);
    tokens[id.get<std::int64_t>()] = {.content = content, .special = special, .normalized = !special};
  }
  for (const json& token : setting(files.tokenizer, "added_tokens")) {
    tokens[token.at("id").get<std::int64_t>()] = read_token(token, false);
  }
  return tokens;
}

}  // namespace

TokenizerFiles::TokenizerFiles(const Files& files)
    : config(parse_object(files, "config.json")),
      generation_config(parse_object(files, "generation_config.json")),
      tokenizer(parse_object(files, "tokenizer.json")),
      tokenizer_config(parse_object(files, "tokenizer_config.json")),
      special_tokens_map(parse_object(files, "special_tokens_map.json")),
      added_tokens(parse_object(files, "added_tokens.json")) {
  if (tokenizer.is_null()) {
    throw InputError("there is no tokenizer.json; transformers writes one with the tokenizer's save_pretrained");
  }
}

DeclaredTokens apply_tokenizer_class(TokenizerFiles& files) {
  const TokenizerClass type = choose_class(files);
  const json settings = gather_settings(type, files);
  DeclaredTokens declared;
  const std::vector<AddedToken> special_tokens = read_special_tokens(settings, declared.named);

  if (type == TokenizerClass::generic) {
    for (const json& token : setting(files.tokenizer, "added_tokens")) {
      declared.added.push_back(read_token(token, false));
    }
  } else {
    replace_stages(type, files);
  }
  for (auto& [id, token] : read_tokens_by_id(files, settings, special_tokens)) {
    if (std::ranges::find(declared.added, token) != declared.added.end()) continue;
    for (const auto& [name, content] : declared.named) token.special = token.special || content == token.content;
    declared.added.push_back(token);
  }
  for (const AddedToken& token : special_tokens) {
    if (type == TokenizerClass::qwen2) {
      // This class adds its special tokens once more, which resets their flags.
      declared.added.push_back({.content = token.content, .special = true});
    } else if (!has_content(declared.added, token.content)) {
      declared.added.push_back(token);
    }
  }
  return declared;
}

}  // namespace troupe
