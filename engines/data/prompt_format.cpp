#include "engines/data/prompt_format.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <utility>

#include "engines/data/chat_checks.h"
#include "engines/data/json_text.h"
#include "engines/data/key_names.h"
#include "engines/data/row.h"
#include "engines/support/error.h"
#include "engines/text/jinja/from_json.h"
#include "engines/text/jinja/template.h"
#include "engines/text/text_codec.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

Json message(const char* role, const Json& content) {
  Json entry = Json::object();
  entry["role"] = role;
  entry["content"] = content;
  return entry;
}

/// A table's cell holds a chat as JSON text.
Json unpacked(const Json& value, std::string_view name) {
  if (!value.is_string()) return value;
  const std::string_view text = unpadded(value.get_ref<const std::string&>());
  if (!text.starts_with('[') || !text.ends_with(']') || !unpadded(text.substr(1)).starts_with('{')) return value;
  const auto holds = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  if (holds(R"("role")") && holds(R"("content")")) return parse_json(text);
  if (holds("'role': ") && holds("'content': ")) {
    throw InputError(fmt::format("the {} is a chat as Python prints it; write it with json.dumps", name));
  }
  return value;
}

/// ShareGPT's messages have `from` and `value`, and OpenAI's may cut their text into parts.
void normalize(Json& entry) {
  if (!entry.is_object()) return;
  // A table of messages gives each one the fields that any has.
  for (auto field = entry.begin(); field != entry.end();)
    field = field->is_null() ? entry.erase(field) : std::next(field);
  if (has_text(entry, "from") && has_text(entry, "value") && !entry.contains("role")) {
    const auto from = entry["from"].get<std::string>();
    const std::string role = from == "human" ? "user" : from;
    entry = message(from == "gpt" ? "assistant" : role.c_str(), entry["value"]);
  }
  if (!entry.contains("content") || !entry["content"].is_array()) return;
  std::string text;
  for (const Json& part : entry["content"]) {
    if (!has_text(part, "text")) throw InputError("a message has a part that is not text; only text can be trained on");
    text += part["text"].get_ref<const std::string&>();
  }
  entry["content"] = std::move(text);
}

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
  if (const Json own = json_field(row, "chat_template_kwargs"); own.is_object()) {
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

}  // namespace

PromptFormat::PromptFormat(DataSettings settings, std::shared_ptr<const TextCodec> codec)
    : settings_(std::move(settings)),
      codec_(std::move(codec)),
      variables_(std::make_shared<Json>(parse_json(settings_.chat_template_kwargs))) {
  if (settings_.chat_template && !codec_->has_chat_template()) {
    throw InputError("the model has no chat template; set data.chat_template: false to use the prompts as they are");
  }
  if (settings_.prompt_template) prompt_template_ = std::make_shared<jinja::Template>(*settings_.prompt_template);
}

std::string PromptFormat::render(const Json& prompt, const std::string& columns) const {
  Json chat = messages(prompt, "user", "prompt");
  add_system_prompt(chat);
  return render_checked(chat, variables(Row(columns.empty() ? std::string_view("{}") : columns)));
}

std::string PromptFormat::render_checked(const Json& messages, const Json& variables) const {
  if (!settings_.chat_template) return messages[0]["content"].get<std::string>();
  std::string text = codec_->render_chat(messages, variables);
  check_roles(messages, text);
  return text;
}

std::vector<Token> PromptFormat::encode(const std::string& rendered) const {
  return settings_.chat_template ? codec_->encode(rendered, /*add_special_tokens=*/false)
                                 : encode_plain(*codec_, rendered);
}

std::string PromptFormat::fill_template(const Row& row) const {
  jinja::Variables variables;
  for (const auto& [name, value] : row.fields().items()) {
    const jinja::Value converted = jinja::from_json(value);
    variables[name] = converted;
    variables.try_emplace(plain_name(name), converted);
  }
  try {
    return prompt_template_->render(std::move(variables), {.strict = true});
  } catch (const InputError& error) {
    throw InputError(fmt::format("data.prompt_template, {}; the row's keys: {}", error.what(), row.key_list()));
  }
}

Json PromptFormat::prompt(const Row& row) const {
  Json chat = prompt_template_ ? messages(fill_template(row), "user", "prompt")
                               : messages(row.require(settings_.prompt_key, "data.prompt_key"), "user", "prompt");
  add_system_prompt(chat);
  return chat;
}

Json PromptFormat::messages(const Json& value, const char* role, std::string_view name) const {
  Json chat = value.is_null() ? Json::array() : unpacked(value, name);
  if (chat.is_string()) {
    Json entry = message(role, chat);
    chat = Json::array();
    chat.push_back(std::move(entry));
  } else if (!chat.is_array()) {
    throw InputError(
        fmt::format("the {} is a JSON {}; give text or a list of messages, or point its key in data: at one", name,
                    chat.type_name()));
  } else if (!settings_.chat_template && !chat.empty()) {
    throw InputError(fmt::format("the {} is a list of messages; give text, or set data.chat_template: true", name));
  }
  for (std::size_t i = 0; i < chat.size(); ++i) {
    Json& entry = chat[i];
    normalize(entry);
    if (!has_text(entry, "role") || (!has_text(entry, "content") && !entry.contains("tool_calls"))) {
      throw InputError(fmt::format(R"(message {} of the {} is malformed; write {{"role": "user", "content": "TEXT"}})",
                                   i + 1, name));
    }
  }
  const auto adds_nothing = [&](const Json& entry) {
    return says_nothing(entry) || (chat.size() > 1 && entry["role"] == "system");
  };
  if (std::ranges::all_of(chat, adds_nothing)) {
    throw InputError(fmt::format("the {} is empty; fill it in or remove the row", name));
  }
  return chat;
}

void PromptFormat::add_system_prompt(Json& messages) const {
  if (settings_.chat_template && settings_.system_prompt && messages.front()["role"] != "system") {
    messages.insert(messages.begin(), message("system", *settings_.system_prompt));
  }
}

Json PromptFormat::variables(const Row& row) const {
  return settings_.chat_template ? with_row_variables(*variables_, settings_.tools_key, row) : Json::object();
}

void check_prompt_template(const std::string& source) {
  const jinja::Template parsed(source);
  if (source.find("{{") == std::string::npos) {
    throw InputError("names none of the row's fields; write each in double braces, as in {{ question }}");
  }
}

Json chat_variables(const DataSettings& settings, const std::string& columns) {
  const std::string_view fields = columns.empty() ? std::string_view("{}") : columns;
  return with_row_variables(parse_json(settings.chat_template_kwargs), settings.tools_key, Row(fields));
}

}  // namespace troupe
