#include "engines/text/text_codec.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <utility>

#include "engines/support/error.h"
#include "engines/text/assistant_turns.h"
#include "engines/text/chat_template.h"
#include "engines/text/jinja/strings.h"
#include "engines/text/tokenizer/settings.h"
#include "engines/text/tokenizer/tokenizer.h"
#include "engines/text/tokenizer/tokenizer_files.h"
#include "engines/text/turn_marks.h"
#include "engines/text/unicode/utf8.h"
#include "engines/text/verbatim.h"

namespace troupe {
namespace {

using nlohmann::json;
using Files = std::map<std::string, std::string>;

/// Runs `read`, and prefixes any error about the files with `place`.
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
  add_eos_ids(setting(files.config, "text_config"), "config.json", ids);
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

/// As in transformers, the added tokens that a chat template names are control tokens. So are those like `<|user|>`,
/// which a template may put together from a role.
std::vector<AddedToken> with_controls(std::vector<AddedToken> added, const Files& files, const json& tokenizer_config) {
  std::string templates = setting(tokenizer_config, "chat_template").dump();
  if (const auto file = files.find("chat_template.jinja"); file != files.end()) templates += file->second;
  for (AddedToken& token : added) {
    const std::string& text = token.content;
    token.control = !token.special && !jinja::strip(text).empty() &&
                    ((text.starts_with("<|") && text.ends_with("|>")) || templates.find(text) != std::string::npos);
  }
  return added;
}

/// Nullopt if no message needs a verbatim mark, which spares most chats a copy.
std::optional<nlohmann::ordered_json> with_tool_output_marked(const nlohmann::ordered_json& messages,
                                                              const TextCodec& codec) {
  std::optional<nlohmann::ordered_json> marked;
  for (std::size_t index = 0; messages.is_array() && index < messages.size(); ++index) {
    const nlohmann::ordered_json& message = messages[index];
    if (!message.contains("role") || !message.contains("content") || !message["content"].is_string()) continue;
    if (message["role"] != "tool" && message["role"] != "ipython") continue;
    if (!marked) marked = messages;
    (*marked)[index]["content"] = codec.keep_as_text(message["content"].get<std::string>());
  }
  return marked;
}

bool ends_with_prefill(const nlohmann::ordered_json& messages) {
  if (!messages.is_array() || messages.empty() || !messages.back().is_object()) return false;
  const nlohmann::ordered_json& last = messages.back();
  return last.contains("role") && last["role"] == "assistant" && last.contains("content") &&
         last["content"].is_string() && last.value("tool_calls", nlohmann::ordered_json()).empty();
}

/// What transformers does under `continue_final_message`.
std::string render_continued(const ChatTemplate& chat_template, nlohmann::ordered_json messages,
                             nlohmann::ordered_json variables) {
  constexpr std::string_view tag = "TroupeContinues";
  const auto prefill = messages.back()["content"].get<std::string>();
  messages.back()["content"] = prefill + std::string(tag) + ' ';
  variables["add_generation_prompt"] = false;
  const std::string text = chat_template.render(messages, variables);
  const std::size_t end = text.rfind(tag);
  if (end == std::string::npos || text.find(jinja::strip(prefill)) == std::string::npos) {
    throw InputError("the chat template cuts the final assistant message, so it cannot be continued; remove it");
  }
  const std::string_view before = std::string_view(text).substr(0, end);
  const bool keeps_spaces = text[end + tag.size()] == ' ';
  return std::string(keeps_spaces ? before : jinja::strip_right(before));
}

}  // namespace

struct TextCodec::Parts {
  std::string model_name;
  Tokenizer tokenizer;
  std::vector<Token> stop_tokens;
  std::string end_of_text;
  std::optional<ChatTemplate> chat_template;
  std::optional<ChatTemplate> tool_template;
  TurnMarks turn_marks;

  [[nodiscard]] std::string text_from(std::string_view bytes) const {
    return repair_utf8(bytes.substr(tokenizer.strips_first_space() && bytes.starts_with(' ') ? 1 : 0));
  }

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
        Tokenizer tokenizer = reading("tokenizer.json", [&] {
          return Tokenizer(parsed.tokenizer, with_controls(declared.added, files, parsed.tokenizer_config));
        });
        std::vector<Token> stop_ids = read_stop_tokens(parsed, declared, tokenizer);
        std::string end = read_end_of_text(declared, tokenizer, stop_ids);
        auto usual = read_chat_template(model_name, files, parsed.tokenizer_config, declared, "default");
        TurnMarks marks = usual ? find_turn_marks(*usual, tokenizer, stop_ids) : TurnMarks();
        if (marks.end) stop_ids.push_back(*marks.end);
        return std::make_unique<const Parts>(Parts{
            model_name, std::move(tokenizer), std::move(stop_ids), std::move(end), std::move(usual),
            read_chat_template(model_name, files, parsed.tokenizer_config, declared, "tool_use"), std::move(marks)});
      })) {}

TextCodec::~TextCodec() = default;

std::vector<Token> TextCodec::encode(std::string_view text, bool add_special_tokens) const {
  return parts_->tokenizer.encode(text, add_special_tokens);
}

std::string TextCodec::decode(std::span<const Token> tokens) const {
  std::string bytes;
  for (const Token token : tokens) bytes += token_bytes(token);
  return parts_->text_from(bytes);
}

std::string TextCodec::spell(std::span<const Token> tokens) const {
  std::string bytes;
  for (const Token token : tokens) bytes += spelling(token);
  return parts_->text_from(bytes);
}

std::string_view TextCodec::spelling(Token token) const {
  const std::string_view bytes = token_bytes(token);
  return bytes.empty() ? parts_->tokenizer.added_content(token) : bytes;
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

EncodedText TextCodec::encode_prompt(const nlohmann::ordered_json& messages,
                                     const nlohmann::ordered_json& variables) const {
  const auto marked = with_tool_output_marked(messages, *this);
  const nlohmann::ordered_json& chat = marked ? *marked : messages;
  const ChatTemplate& chat_template = parts_->template_for(variables);
  const bool continues = ends_with_prefill(chat) && !variables.contains("add_generation_prompt");
  return encode_marked(continues ? render_continued(chat_template, chat, variables)
                                 : chat_template.render(chat, variables));
}

MaskedChat TextCodec::encode_chat(const nlohmann::ordered_json& messages, const nlohmann::ordered_json& variables,
                                  const std::set<std::size_t>& unlearnt) const {
  const auto marked = with_tool_output_marked(messages, *this);
  return mask_assistant_turns(parts_->template_for(variables), parts_->tokenizer, parts_->stop_tokens,
                              marked ? *marked : messages, variables, unlearnt);
}

std::string TextCodec::keep_as_text(std::string content) const {
  const auto is_control = [&](Token token) { return parts_->tokenizer.is_control(token); };
  if (!holds_verbatim_mark(content) && std::ranges::none_of(encode(content, false), is_control)) return content;
  return mark_verbatim(content);
}

EncodedText TextCodec::encode_marked(std::string text) const {
  if (!holds_verbatim_mark(text)) {
    std::vector<Token> tokens = encode(text, false);
    return {std::move(text), std::move(tokens)};
  }
  std::vector<TextSpan> no_spans;
  std::vector<std::uint8_t> mask;
  const UnmarkedText unmarked = remove_verbatim_marks(text, no_spans);
  return {unmarked.text, parts_->tokenizer.encode_spans(unmarked.text, no_spans, unmarked.verbatim, mask)};
}

const std::vector<std::string>& TextCodec::turn_markers() const {
  return parts_->turn_marks.markers;
}

void TextCodec::declare_end_of_turn(Files& files) const {
  if (!parts_->turn_marks.end) return;
  std::string& text = files["generation_config.json"];
  nlohmann::ordered_json config = nlohmann::ordered_json::parse(text.empty() ? "{}" : text);
  config["eos_token_id"] = parts_->stop_tokens;
  text = config.dump(2) + '\n';
}

const std::string& TextCodec::end_of_text() const {
  return parts_->end_of_text;
}

const std::vector<Token>& TextCodec::stop_tokens() const {
  return parts_->stop_tokens;
}

const std::string& TextCodec::end_of_turn_text() const {
  return parts_->turn_marks.end_text;
}

std::string TextCodec::spell_turn(std::span<const Token> tokens) const {
  std::string text = spell(tokens);
  const std::string_view filled = jinja::strip_right(text);
  const std::string& end = end_of_turn_text();
  if (!end.empty() && filled.ends_with(end)) text.resize(filled.size() - end.size());
  return text;
}

std::size_t TextCodec::vocabulary_size() const {
  return parts_->tokenizer.vocabulary_size();
}

}  // namespace troupe
