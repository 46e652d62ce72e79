#include "engines/text/tokenizer/tokenizer_files.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "engines/support/error.h"
#include "engines/support/json_outline.h"
#include "engines/text/tokenizer/settings.h"

namespace troupe {
namespace {

using nlohmann::json;
using Files = std::map<std::string, std::string>;

constexpr std::array standard_names = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};
constexpr std::size_t most_megabytes = 256;
constexpr std::size_t deepest_nesting = 64;

json parse_object(const Files& files, const std::string& name) {
  const auto file = files.find(name);
  if (file == files.end()) return {};
  if (file->second.size() > (most_megabytes << 20U) || outline_json(file->second).depth > deepest_nesting) {
    throw InputError(name + " is over " + std::to_string(most_megabytes) + " MiB or nested more than " +
                     std::to_string(deepest_nesting) + " deep; download or export it again");
  }
  try {
    json parsed = json::parse(file->second);
    if (!parsed.is_object()) throw InputError(name + " must hold a JSON object; download or export it again");
    return parsed;
  } catch (const json::exception& error) {
    throw InputError(name + " is not valid JSON; download or export it again: " + error.what());
  }
}

/// The tokens that a tokenizer class names when its files do not.
json class_defaults(const TokenizerFiles& files) {
  std::string name = text_setting(files.tokenizer_config, "tokenizer_class");
  if (name.empty()) name = text_setting(files.config, "tokenizer_class");
  if (name.empty()) name = text_setting(files.config, "model_type");
  const char* end = "<|endoftext|>";
  if (name == "gpt2" || name.starts_with("GPT2")) return {{"unk_token", end}, {"eos_token", end}, {"bos_token", end}};
  if (name == "qwen2" || name.starts_with("qwen3") || name.starts_with("Qwen2") || name.starts_with("Qwen3_5")) {
    return {{"unk_token", end}, {"eos_token", end}, {"pad_token", end}};
  }
  if (name.starts_with("Llama") && flag_setting(setting(files.tokenizer, "model"), "byte_fallback")) {
    return {{"unk_token", "<unk>"}, {"eos_token", "</s>"}, {"bos_token", "<s>"}};
  }
  return json::object();
}

/// tokenizer_config.json over the class's defaults. Older folders keep part of it in special_tokens_map.json.
json gather_settings(const TokenizerFiles& files) {
  json settings = class_defaults(files);
  if (!files.tokenizer_config.is_null()) settings.update(files.tokenizer_config);
  if (!settings.contains("added_tokens_decoder") && !files.special_tokens_map.is_null()) {
    settings.update(files.special_tokens_map);
  }
  for (const std::string key : {"split_special_tokens", "sanitize_control_tokens", "fix_mistral_regex"}) {
    if (flag_setting(settings, key)) {
      throw InputError("'" + key + "' is not supported; set it to false");
    }
  }
  if (!setting(settings, "fast_tokenizer_files").empty()) {
    throw InputError(
        "'fast_tokenizer_files' is not supported; copy the file that it names to tokenizer.json, and remove it");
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

DeclaredTokens read_declared_tokens(const TokenizerFiles& files) {
  const json settings = gather_settings(files);
  DeclaredTokens declared;
  const std::vector<AddedToken> special_tokens = read_special_tokens(settings, declared.named);
  for (const json& token : setting(files.tokenizer, "added_tokens")) declared.added.push_back(read_token(token, false));
  for (auto& [id, token] : read_tokens_by_id(files, settings, special_tokens)) {
    if (std::ranges::find(declared.added, token) != declared.added.end()) continue;
    for (const auto& [name, content] : declared.named) token.special = token.special || content == token.content;
    declared.added.push_back(token);
  }
  for (const AddedToken& token : special_tokens) {
    if (!has_content(declared.added, token.content)) declared.added.push_back(token);
  }
  return declared;
}

}  // namespace troupe
