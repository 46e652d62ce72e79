#include "engines/data/chat_messages.h"

#include <nlohmann/json.hpp>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "engines/data/json_text.h"
#include "engines/data/key_names.h"
#include "engines/support/error.h"
#include "engines/text/chat_template.h"
#include "engines/text/jinja/from_json.h"
#include "engines/text/jinja/printing.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

/// ShareGPT gives a tool call a turn of its own.
constexpr std::string_view calling_role = "function_call";

/// The standard name of a role. Empty for an unknown role.
std::string_view usual_role(std::string_view role) {
  static const std::map<std::string, std::string_view> roles{
      {"system", "system"},       {"developer", "system"},       {"user", "user"},
      {"human", "user"},          {"assistant", "assistant"},    {"gpt", "assistant"},
      {"chatgpt", "assistant"},   {"model", "assistant"},        {"ai", "assistant"},
      {"bot", "assistant"},       {"bard", "assistant"},         {"bing", "assistant"},
      {"tool", "tool"},           {"function", "tool"},          {"observation", "tool"},
      {"tool_response", "tool"},  {"function_response", "tool"}, {"function_call", calling_role},
      {"tool_call", calling_role}};
  const auto found = roles.find(plain_name(role));
  return found == roles.end() ? std::string_view() : found->second;
}

/// Parses `text` as a JSON list of messages. Null if it is not one.
Json spelt_messages(std::string_view text, std::string_view name) {
  if (!text.starts_with('[') || !text.ends_with(']') || !unpadded(text.substr(1)).starts_with('{')) return {};
  const auto holds = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  if (holds(R"("role")") && (holds(R"("content")") || holds(R"("tool_calls")"))) return parse_json(text);
  // Other data has the keys `from` and `value` too, so here the speaker must be a known one.
  if (holds(R"("from")") && holds(R"("value")") && (holds(R"("human")") || holds(R"("gpt")") || holds(R"("user")"))) {
    return parse_json(text);
  }
  if ((holds("'role': ") && holds("'content': ")) || holds("'from': 'human'") || holds("'from': 'gpt'")) {
    throw InputError(fmt::format("the {} is a chat as Python prints it; write it with json.dumps", name));
  }
  return {};
}

/// Tabular formats give each message every field that any message has, with null where it had none.
void drop_nulls(Json& object) {
  for (auto field = object.begin(); field != object.end();) {
    field = field->is_null() ? object.erase(field) : std::next(field);
  }
}

Json take(Json& object, const char* key) {
  if (!object.contains(key)) return {};
  Json value = std::move(object[key]);
  object.erase(key);
  return value;
}

/// OpenAI's format and tables store JSON as text. Blank text becomes null.
Json parsed_if_text(Json value, std::string_view name) try {
  if (!value.is_string()) return value;
  const std::string_view text = unpadded(value.get_ref<const std::string&>());
  return text.empty() ? Json() : parse_json(text);
} catch (const InputError& error) {
  throw InputError(fmt::format("{} holds {}", name, error.what()));
}

/// An integer beyond 64 bits was parsed as the nearest float, so the model would be trained on the wrong digits.
void check_no_long_integer(const Json& value) {
  constexpr std::size_t longest_constant = 18;
  if (value.is_structured()) std::ranges::for_each(value, check_no_long_integer);
  if (value.is_number() && std::abs(value.get<double>()) > 0x1p63 && value.dump().size() > longest_constant) {
    throw InputError("a tool's call or output has a number with too many digits to keep; put it in quotes");
  }
}

/// Removes and returns a tool call's arguments. Null if `holder` has none.
Json take_arguments(Json& holder) {
  for (const char* key : {"arguments", "args", "input", "params", "parameters"}) {
    Json arguments = parsed_if_text(take(holder, key), "a tool call's 'arguments'");
    if (!arguments.is_null()) return arguments;
  }
  return {};
}

/// In a call that seems to have no arguments, an unknown key may hold them.
void check_no_stray_arguments(const Json& holder) {
  static const std::set<std::string_view> known{"type",   "id",          "call_id",       "tool_call_id",     "index",
                                                "status", "description", "extra_content", "thought_signature"};
  for (const auto& [key, value] : holder.get_ref<const Json::object_t&>()) {
    if (known.contains(key) || key == "name" || value.empty()) continue;
    throw InputError(
        fmt::format("a tool call has '{}' but no 'arguments'; rename it, or add empty arguments if it has none", key));
  }
}

Json read_call(Json call, std::string_view name) {
  call = parsed_if_text(std::move(call), name);
  if (call.is_object()) drop_nulls(call);
  const bool wrapped = call.contains("function");
  Json function = wrapped ? parsed_if_text(take(call, "function"), name) : Json::object();
  Json& holder = wrapped ? function : call;
  if (!has_text(holder, "name")) {
    throw InputError(
        fmt::format(R"({} has a call without a name; write {{"name": "NAME", "arguments": {{...}}}})", name));
  }
  drop_nulls(holder);
  Json ordered{{"name", take(holder, "name")}};
  Json arguments = take_arguments(holder);
  if (wrapped && arguments.empty()) {
    if (Json beside = take_arguments(call); !beside.is_null()) arguments = std::move(beside);
  }
  if (arguments.is_null()) {
    check_no_stray_arguments(function);
    check_no_stray_arguments(call);
  }
  if (!arguments.is_null() && !arguments.is_object()) {
    throw InputError(fmt::format("a tool call's 'arguments' are a JSON {}; give an object", arguments.type_name()));
  }
  check_no_long_integer(arguments);
  ordered["arguments"] = arguments.is_null() ? Json::object() : arguments;
  ordered.update(function);
  call["type"] = "function";
  call["function"] = std::move(ordered);
  return call;
}

void add_calls(Json given, std::string_view name, Json& calls) {
  given = parsed_if_text(std::move(given), name);
  if (given.is_null()) return;
  if (!given.is_array()) given = Json::array({std::move(given)});
  for (Json& call : given) calls.push_back(read_call(std::move(call), name));
}

bool is_text_part(const Json& part) {
  if (!has_text(part, "text")) return part.is_string();
  if (!has_text(part, "type")) return true;
  const Json& type = part["type"];
  return type == "text" || type == "input_text" || type == "output_text";
}

/// Moves the parts of an assistant's content that are reasoning to where templates look for it.
void lift_reasoning_parts(Json& entry) {
  std::string reasoning;
  Json others = Json::array();
  for (Json& part : entry["content"]) {
    const std::string type = has_text(part, "type") ? part["type"].get<std::string>() : "";
    const char* key = has_text(part, "thinking") ? "thinking" : "text";
    if ((type == "reasoning_text" || type == "reasoning" || type == "thinking") && has_text(part, key)) {
      reasoning += part[key].get_ref<const std::string&>();
    } else {
      others.push_back(std::move(part));
    }
  }
  entry["content"] = std::move(others);
  if (reasoning.empty()) return;
  if (has_reasoning(entry)) throw InputError("a message has reasoning both in its parts and beside them; keep one");
  entry["reasoning_content"] = std::move(reasoning);
}

void read_content(Json& entry) {
  if (!entry.contains("content")) {
    if (has_text(entry, "refusal")) entry["content"] = Json(entry["refusal"]);
    return;
  }
  if (entry["content"].is_array() && entry["role"] == "assistant") lift_reasoning_parts(entry);
  Json& content = entry["content"];
  const bool from_tool = entry["role"] == "tool" || entry["role"] == "ipython";
  const auto is_part = [](const Json& item) { return item.contains("type") || item.contains("text"); };
  const auto is_media = [](const Json& item) {
    const std::string type = has_text(item, "type") ? item["type"].get<std::string>() : "";
    return std::ranges::any_of(std::array{"image", "audio", "video"},
                               [&](const char* kind) { return type.find(kind) != std::string::npos; });
  };
  if (content.is_string()) return;
  if (content.is_array() && std::ranges::all_of(content, is_text_part) &&
      (!from_tool || (!content.empty() && std::ranges::all_of(content, is_part)))) {
    std::string text;
    for (const Json& part : content) text += (part.is_string() ? part : part["text"]).get_ref<const std::string&>();
    content = std::move(text);
  } else if (from_tool && !(content.is_array() && std::ranges::any_of(content, is_media))) {
    check_no_long_integer(content);
    content = jinja::to_json(jinja::from_json(content), {});
  }
}

/// Leaves the role of a ShareGPT call as it is, so that the caller can join it to the turn before.
void read_message(Json& entry) {
  drop_nulls(entry);
  if (has_text(entry, "from") && !entry.contains("role")) {
    Json renamed{{"role", take(entry, "from")}};
    if (entry.contains("value")) renamed["content"] = take(entry, "value");
    renamed.update(entry);
    entry = std::move(renamed);
  }
  if (!has_text(entry, "role")) return;
  if (const std::string_view role = usual_role(entry["role"].get_ref<const std::string&>()); !role.empty()) {
    entry["role"] = role;
  }
  Json calls = Json::array();
  if (entry["role"] == calling_role && !entry.contains("tool_calls")) {
    add_calls(take(entry, "content"), "a function_call turn", calls);
  }
  add_calls(take(entry, "tool_calls"), "'tool_calls'", calls);
  add_calls(take(entry, "function_call"), "'function_call'", calls);
  read_content(entry);
  if (calls.empty()) return;
  if (!entry.contains("content")) entry["content"] = "";
  entry["tool_calls"] = std::move(calls);
}

/// Calls that follow the assistant's text, or one another, are one turn in OpenAI's form.
bool joins_turn(const Json& call, const Json& before) {
  return before["role"] == "assistant" && call.contains("tool_calls") && loss_mark(call) == loss_mark(before) &&
         call["content"].get_ref<const std::string&>().empty() && !has_reasoning(call);
}

}  // namespace

bool has_text(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string();
}

bool has_reasoning(const Json& entry) {
  return std::ranges::any_of(reasoning_keys, [&](const char* key) {
    return has_text(entry, key) && !unpadded(entry[key].get_ref<const std::string&>()).empty();
  });
}

bool says_nothing(const Json& entry) {
  if (entry.contains("tool_calls")) return false;
  return entry["content"].is_string() && unpadded(entry["content"].get_ref<const std::string&>()).empty();
}

Json message_list(const Json& value, const char* role, std::string_view name) {
  if (value.is_null()) return Json::array();
  if (value.is_array()) return value;
  if (!value.is_string()) {
    throw InputError(
        fmt::format("the {} is a JSON {}; give text or a list of messages, or point its key in data: at one", name,
                    value.type_name()));
  }
  Json chat = spelt_messages(unpadded(value.get_ref<const std::string&>()), name);
  if (chat.is_null()) {
    Json& entry = chat.emplace_back(Json::object());
    entry["role"] = role;
    entry["content"] = value;
  }
  return chat;
}

Json read_messages(const Json& value, const char* role, std::string_view name) {
  Json chat = Json::array();
  std::size_t number = 0;
  for (Json& entry : message_list(value, role, name)) {
    ++number;
    if (entry.is_object()) read_message(entry);
    const bool has_parts = entry.contains("content") && entry["content"].is_array() && !entry.contains("tool_calls");
    if (!has_text(entry, "role") || (!has_text(entry, "content") && !has_parts)) {
      throw InputError(fmt::format(R"(message {} of the {} is malformed; write {{"role": "user", "content": "TEXT"}})",
                                   number, name));
    }
    if (entry["role"] == calling_role) {
      if (!chat.empty() && joins_turn(entry, chat.back())) {
        for (Json& call : entry["tool_calls"]) chat.back()["tool_calls"].push_back(std::move(call));
        continue;
      }
      entry["role"] = "assistant";
    }
    chat.push_back(std::move(entry));
  }
  return chat;
}

std::optional<bool> loss_mark(const Json& entry) {
  static const std::map<std::string_view, bool> learnt_if{
      {"weight", true},         {"loss_weight", true}, {"loss", true},         {"loss_mask", true},
      {"step_loss_mask", true}, {"loss_scale", true},  {"train", true},        {"training", true},
      {"trainable", true},      {"masked", false},     {"train_detail", true}, {"train_details", true}};
  std::optional<bool> learnt;
  for (const auto& [key, given] : entry.get_ref<const Json::object_t&>()) {
    const auto meaning = learnt_if.find(key);
    if (meaning == learnt_if.end()) continue;
    const Json mark =
        given.is_string() ? Json::parse(plain_name(given.get<std::string>()).substr(0, 8), nullptr, false) : given;
    const bool is_bit = mark.is_number() && (mark.get<double>() == 0 || mark.get<double>() == 1);
    if (!mark.is_boolean() && !is_bit) {
      throw InputError(fmt::format("a message's '{}' is neither 0 nor 1; a turn is learnt whole or not at all", key));
    }
    const bool set = mark.is_boolean() ? mark.get<bool>() : mark.get<double>() == 1;
    learnt = learnt.value_or(true) && set == meaning->second;
  }
  return learnt;
}

void wrap_tools(Json& tools) {
  for (Json& tool : tools) {
    if (!has_text(tool, "name") || (tool.contains("type") && tool["type"] != "function")) continue;
    tool.erase("type");
    tool = Json{{"type", "function"}, {"function", std::move(tool)}};
  }
}

}  // namespace troupe
