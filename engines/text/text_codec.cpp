#include "engines/text/text_codec.h"

#include <nlohmann/json.hpp>

#include <cstdint>
#include <optional>
#include <set>
#include <utility>

#include "engines/support/error.h"
#include "engines/text/assistant_turns.h"
#include "engines/text/chat_template.h"
#include "engines/text/settings.h"
#include "engines/text/tokenizer.h"
#include "engines/text/tokenizer_files.h"
#include "engines/text/utf8.h"

namespace troupe {
namespace {

using nlohmann::json;
using Files = std::map<std::string, std::string>;

/// Runs `read`, and puts `place` before any complaint about the files.
template <typename Read>
auto reading(const std::string& place, const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw InputError(place + ": " + error.what());
  } catch (const json::exception& error) {
    throw InputError(place + " is malformed; download or export it again: " + error.what());
  }
}

void add_eos_ids(const json& config, const std::string& file_name, std::set<Token>& ids) {
  // Iterating over a lone number yields that number.
  for (const json& id : setting(config, "eos_token_id")) {
    if (!id.is_number_integer() || !std::in_range<Token>(id.get<std::int64_t>())) {
      throw InputError(file_name + ": 'eos_token_id' must be a token id or a list of them");
    }
    if (id.get<Token>() >= 0) ids.insert(id.get<Token>());
  }
}

std::vector<Token> read_stop_tokens(const TokenizerFiles& files, const DeclaredTokens& declared,
                                    const Tokenizer& tokenizer) {
  std::set<Token> ids;
  add_eos_ids(files.config, "config.json", ids);
  add_eos_ids(files.generation_config, "generation_config.json", ids);
  if (const auto eos = declared.named.find("eos_token"); eos != declared.named.end()) {
    if (const auto id = tokenizer.find(eos->second)) ids.insert(*id);
  }
  return {ids.begin(), ids.end()};
}

std::string read_end_of_text(const DeclaredTokens& declared, const Tokenizer& tokenizer,
                             const std::vector<Token>& stop_tokens) {
  if (const auto eos = declared.named.find("eos_token"); eos != declared.named.end()) return eos->second;
  return stop_tokens.empty() ? "" : std::string(tokenizer.added_content(stop_tokens.front()));
}

/// tokenizer_config.json holds one template, or a list of named ones.
std::string read_inline_template(const json& tokenizer_config, const std::string& name) {
  const json& templates = setting(tokenizer_config, "chat_template");
  if (templates.is_object()) return text_setting(templates, name);
  if (!templates.is_array()) return name == "default" ? text_setting(tokenizer_config, "chat_template") : "";
  for (const json& entry : templates) {
    if (text_setting(entry, "name") == name) return text_setting(entry, "template");
  }
  return {};
}

std::optional<ChatTemplate> read_chat_template(const std::string& model_name, const Files& files,
                                               const json& tokenizer_config, const DeclaredTokens& declared,
                                               const std::string& name) {
  if (const auto file = files.find("chat_template.jinja"); file != files.end()) {
    if (name != "default") return std::nullopt;
    return ChatTemplate(model_name + ": chat_template.jinja", file->second, declared.named);
  }
  const std::string source =
      reading("tokenizer_config.json", [&] { return read_inline_template(tokenizer_config, name); });
  if (source.empty()) return std::nullopt;
  return ChatTemplate(model_name + ": the " + name + " chat template", source, declared.named);
}

}  // namespace

struct TextCodec::Parts {
  std::string model_name;
  Tokenizer tokenizer;
  std::vector<Token> stop_tokens;
  std::string end_of_text;
  std::optional<ChatTemplate> chat_template;
  std::optional<ChatTemplate> tool_template;

  [[nodiscard]] const ChatTemplate& template_for(const nlohmann::ordered_json& variables) const {
    if (tool_template && variables.contains("tools") && !variables["tools"].is_null()) return *tool_template;
    if (chat_template) return *chat_template;
    throw InputError(model_name +
                     " has no default chat template; give prompts as plain text, or add a chat_template.jinja to it");
  }
};

TextCodec::TextCodec(const std::string& model_name, const Files& files)
    : parts_(reading(model_name, [&] {
        const TokenizerFiles parsed(files);
        const DeclaredTokens declared =
            reading("tokenizer_config.json or tokenizer.json", [&] { return read_declared_tokens(parsed); });
        Tokenizer tokenizer = reading("tokenizer.json", [&] { return Tokenizer(parsed.tokenizer, declared.added); });
        std::vector<Token> stop_ids = read_stop_tokens(parsed, declared, tokenizer);
        std::string end = read_end_of_text(declared, tokenizer, stop_ids);
        return std::make_unique<const Parts>(
            Parts{model_name, std::move(tokenizer), std::move(stop_ids), std::move(end),
                  read_chat_template(model_name, files, parsed.tokenizer_config, declared, "default"),
                  read_chat_template(model_name, files, parsed.tokenizer_config, declared, "tool_use")});
      })) {}

TextCodec::~TextCodec() = default;

std::vector<Token> TextCodec::encode(std::string_view text, bool add_special_tokens) const {
  return parts_->tokenizer.encode(text, add_special_tokens);
}

std::string TextCodec::decode(std::span<const Token> tokens) const {
  std::string bytes;
  for (const Token token : tokens) bytes += token_bytes(token);
  if (parts_->tokenizer.strips_first_space() && bytes.starts_with(' ')) bytes.erase(0, 1);
  return repair_utf8(bytes);
}

std::string_view TextCodec::token_bytes(Token token) const {
  return parts_->tokenizer.token_bytes(token);
}

bool TextCodec::has_chat_template() const {
  return parts_->chat_template.has_value();
}

std::string TextCodec::render_chat(const nlohmann::ordered_json& messages, bool generation_prompt) const {
  return render_chat(messages, nlohmann::ordered_json{{"add_generation_prompt", generation_prompt}});
}

std::string TextCodec::render_chat(const nlohmann::ordered_json& messages,
                                   const nlohmann::ordered_json& variables) const {
  return parts_->template_for(variables).render(messages, variables);
}

MaskedChat TextCodec::encode_chat(const nlohmann::ordered_json& messages,
                                  const nlohmann::ordered_json& variables) const {
  return mask_assistant_turns(parts_->template_for(variables), parts_->tokenizer, parts_->stop_tokens, messages,
                              variables);
}

const std::string& TextCodec::end_of_text() const {
  return parts_->end_of_text;
}

const std::vector<Token>& TextCodec::stop_tokens() const {
  return parts_->stop_tokens;
}

std::size_t TextCodec::vocabulary_size() const {
  return parts_->tokenizer.vocabulary_size();
}

}  // namespace troupe
