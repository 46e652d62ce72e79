#include "engines/data/prompt_format.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <utility>

#include "engines/data/chat_checks.h"
#include "engines/data/chat_messages.h"
#include "engines/data/damaged_text.h"
#include "engines/data/json_text.h"
#include "engines/data/key_names.h"
#include "engines/data/row.h"
#include "engines/support/error.h"
#include "engines/text/jinja/from_json.h"
#include "engines/text/jinja/limit_error.h"
#include "engines/text/jinja/template.h"
#include "engines/text/text_codec.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

/// Null if the row has none.
Json json_field(const Row& row, const std::string& key) {
  const Json* value = row.find(key);
  if (value == nullptr || !value->is_string()) return value == nullptr ? Json() : *value;
  const std::string_view text = unpadded(value->get_ref<const std::string&>());
  try {
    return text.empty() ? Json() : parse_json(text);
  } catch (const InputError& error) {
    throw InputError(fmt::format("'{}' holds {}", key, error.what()));
  }
}

Json with_row_variables(Json variables, const std::string& tools_key, const Row& row) {
  if (const Json own = json_field(row, "chat_template_kwargs"); !own.empty()) {
    if (!own.is_object()) throw InputError(R"('chat_template_kwargs' is not an object; write {"NAME": VALUE})");
    for (const auto& [name, value] : own.items()) {
      if (!value.is_null()) variables[name] = value;
    }
  }
  // Some templates print their preamble on tools even for an empty list.
  if (Json tools = json_field(row, tools_key); !tools.empty()) {
    if (!tools.is_array() || !tools.front().is_object()) {
      throw InputError(fmt::format("'{}' is not a list of tools' schemas; point data.tools_key elsewhere", tools_key));
    }
    variables["tools"] = std::move(tools);
  }
  return variables;
}

/// Converts to a real boolean: templates compare the flag with `false`, which equals neither 0 nor a CSV cell's text.
bool thinking_flag(const Json& value) {
  const std::string word = plain_name(value.is_string() ? value.get<std::string>() : value.dump());
  if (word == "true" || word == "yes" || word == "on" || word == "1" || word == "1.0") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0" || word == "0.0") return false;
  throw InputError("'enable_thinking' is neither true nor false; write one of them, or leave it empty");
}

/// Adds what other trainers keep in columns of their own: OpenAI's older `functions`, and verl's `enable_thinking`.
Json with_usual_forms(Json variables, const std::string& tools_key, const Row& row) {
  if (const Json* thinks = row.find("enable_thinking"); thinks != nullptr && !thinks->is_null()) {
    const bool blank = thinks->is_string() && unpadded(thinks->get_ref<const std::string&>()).empty();
    if (!blank) variables["enable_thinking"] = thinking_flag(*thinks);
  }
  const Json* functions = tools_key == "tools" && !variables.contains("tools") ? row.find("functions") : nullptr;
  if (functions != nullptr && functions->dump().find("parameters") != std::string::npos) {
    const bool spelt = functions->is_string() && functions->get_ref<const std::string&>().starts_with("[{\"");
    const Json listed = spelt ? json_field(row, "functions") : *functions;
    if (listed.is_array() && has_text(listed.front(), "name")) variables["tools"] = listed;
  }
  if (variables.contains("tools") && variables["tools"].is_array()) wrap_tools(variables["tools"]);
  return variables;
}

Json row_variables(const Json& configured, const std::string& tools_key, const Row& row) {
  return with_usual_forms(with_row_variables(configured, tools_key, row), tools_key, row);
}

Row row_of_columns(const std::string& columns) {
  return Row(columns.empty() ? std::string_view("{}") : columns);
}

}  // namespace

PromptFormat::PromptFormat(DataSettings settings, std::shared_ptr<const TextCodec> codec)
    : settings_(std::move(settings)),
      codec_(std::move(codec)),
      used_names_(names_in_use(settings_)),
      variables_(parse_json(settings_.chat_template_kwargs)) {
  if (settings_.chat_template && !codec_->has_chat_template()) {
    throw InputError("the model has no chat template; set data.chat_template: false to use the prompts as they are");
  }
  if (settings_.prompt_template) prompt_template_ = std::make_shared<jinja::Template>(*settings_.prompt_template);
}

Json PromptFormat::given_prompt(const Row& row) const {
  return prompt_template_ ? Json(fill_template(row))
                          : row.require(settings_.prompt_key, settings_.section + ".prompt_key");
}

std::string PromptFormat::fill_template(const Row& row) const {
  jinja::Variables variables;
  for (const auto& [name, value] : row.exact_fields().get_ref<const Json::object_t&>()) {
    const jinja::Value converted = jinja::from_json(value, jinja::Value(nullptr).unprintable());
    variables[name] = converted;
    variables.try_emplace(plain_name(name), converted);
  }
  try {
    return prompt_template_->render(std::move(variables), {.strict = true});
  } catch (const InputError& error) {
    jinja::reword(error, fmt::format("prompt_template, {}; the row's keys: {}", error.what(), row.key_list()));
  }
}

PromptFormat::MadePrompt PromptFormat::make(const Json& prompt, const Row& row) const {
  Json chat = messages(prompt, "user", "prompt", row);
  add_system_prompt(chat, row);
  MadePrompt made = encode_checked(std::move(chat), variables(row));
  if (!settings_.chat_template) check_plain_prompt(made.text, row);
  check_latex_commands(made.text);
  return made;
}

PromptFormat::MadePrompt PromptFormat::make_opening(const Json& prompt, const std::string& columns) const {
  // The environment has seen the row's system prompt among its messages, and has kept or replaced it.
  const Row bare("{}");
  Json chat = messages(prompt, "user", "prompt", bare);
  add_system_prompt(chat, bare);
  return encode_checked(std::move(chat), variables(row_of_columns(columns)));
}

std::vector<Token> PromptFormat::preview(const Json& prompt, const Row& row) const {
  Json chat = read_messages(prompt, "user", "prompt");
  if (!chat.empty()) add_system_prompt(chat, row);
  return encode(std::move(chat), variables(row)).tokens;
}

PromptFormat::MadePrompt PromptFormat::encode(Json chat, const Json& variables) const {
  EncodedText encoded;
  if (settings_.chat_template) {
    encoded = codec_->encode_prompt(chat, variables);
  } else {
    encoded.text = chat.at(0)["content"].get<std::string>();
    encoded.tokens = encode_plain(encoded.text);
  }
  return {.messages = std::move(chat), .text = std::move(encoded.text), .tokens = std::move(encoded.tokens)};
}

PromptFormat::MadePrompt PromptFormat::encode_checked(Json chat, const Json& variables) const {
  if (chat.back()["role"] == "assistant" && chat.back().contains("tool_calls")) {
    throw InputError(
        "the prompt ends with tool_calls, which cannot be continued; remove them, or add the tool's answer");
  }
  MadePrompt made = encode(std::move(chat), variables);
  if (settings_.chat_template) check_nothing_left_out(*codec_, made.messages, variables, made.text);
  return made;
}

std::vector<Token> PromptFormat::encode_plain(std::string_view text) const {
  std::vector<Token> tokens = codec_->encode(text, /*add_special_tokens=*/true);
  if (tokens.size() < 2 || tokens[0] != tokens[1]) return tokens;
  const std::vector<Token> added = codec_->encode("", /*add_special_tokens=*/true);
  if (!added.empty() && added[0] == tokens[0]) tokens.erase(tokens.begin());
  return tokens;
}

Json PromptFormat::messages(const Json& value, const char* role, std::string_view name, const Row& row) const {
  Json chat = read_messages(value, role, name);
  check_only_text(row, chat);
  const auto adds_nothing = [&](const Json& entry) {
    return says_nothing(entry) || (chat.size() > 1 && entry["role"] == "system");
  };
  if (std::ranges::all_of(chat, adds_nothing)) {
    throw InputError(fmt::format("the {} is empty; fill it in or remove the row", name));
  }
  if (settings_.chat_template) {
    check_not_templated(*codec_, chat);
  } else if (name == "chat" || chat.size() > 1 || chat[0]["role"] != role || chat[0].contains("tool_calls") ||
             has_reasoning(chat[0])) {
    throw InputError(fmt::format("the {} is a list of messages; give text, or set data.chat_template: true", name));
  }
  return chat;
}

const std::string* PromptFormat::own_system_prompt(const Row& row) const {
  for (const char* key : {"system", "system_prompt"}) {
    const Json* value = row.find(key);
    if (value == nullptr || value->empty() || used_names_.contains(key)) continue;
    if (!value->is_string()) throw InputError(fmt::format("'{}' is not text; give a system prompt, or rename it", key));
    if (const auto& text = value->get_ref<const std::string&>(); !unpadded(text).empty()) return &text;
  }
  return nullptr;
}

void PromptFormat::add_system_prompt(Json& messages, const Row& row) const {
  const std::string* own = own_system_prompt(row);
  if (!settings_.chat_template || messages.front()["role"] == "system") {
    const Json& first = messages.front()["content"];
    if (own == nullptr ||
        (first.is_string() && first.get_ref<const std::string&>().find(unpadded(*own)) != std::string::npos)) {
      return;
    }
    throw InputError(settings_.chat_template ? "the row's system column differs from its system message; keep one"
                                             : "the row's system column needs a chat template; print it with " +
                                                   settings_.section + ".prompt_template, or rename it");
  }
  if (own == nullptr && !settings_.system_prompt) return;
  messages.insert(messages.begin(),
                  Json{{"role", "system"}, {"content", own != nullptr ? *own : *settings_.system_prompt}});
}

void PromptFormat::check_plain_prompt(std::string_view text, const Row& row) const {
  const Json* given = row.find(settings_.tools_key);
  if (given == nullptr || used_names_.contains(plain_name(settings_.tools_key))) return;
  const bool spelt = given->is_string() && given->get_ref<const std::string&>().starts_with("[{\"");
  Json tools = spelt ? json_field(row, settings_.tools_key) : *given;
  if (!tools.is_array()) return;
  wrap_tools(tools);
  for (const Json& tool : tools) {
    if (!tool.contains("function") || !has_text(tool["function"], "name")) continue;
    if (text.find(tool["function"]["name"].get_ref<const std::string&>()) != std::string_view::npos) continue;
    throw InputError("the row's tools need a chat template; print them with " + settings_.section +
                     ".prompt_template, or rename the column");
  }
}

Json PromptFormat::variables(const Row& row) const {
  return settings_.chat_template ? row_variables(variables_, settings_.tools_key, row) : Json::object();
}

std::string PromptFormat::variables_identity(const Row& row) const {
  return settings_.chat_template ? with_row_variables(variables_, settings_.tools_key, row).dump() : "{}";
}

void check_prompt_template(const std::string& source) {
  const jinja::Template parsed(source);
  if (source.find("{{") == std::string::npos) {
    throw InputError("names none of the row's fields; write each in double braces, as in {{ question }}");
  }
}

Json chat_variables(const DataSettings& settings, const std::string& columns) {
  return row_variables(parse_json(settings.chat_template_kwargs), settings.tools_key, row_of_columns(columns));
}

}  // namespace troupe
