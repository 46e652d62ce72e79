#include "engines/chat/tool_calls.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "engines/data/chat_messages.h"
#include "engines/data/json_text.h"
#include "engines/support/error.h"
#include "engines/support/trim.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view call_tag = "<tool_call>";
constexpr std::string_view call_end_tag = "</tool_call>";
constexpr std::string_view mistral_tag = "[TOOL_CALLS]";
constexpr std::string_view python_tag = "<|python_tag|>";

void require_syntax(bool holds) {
  if (!holds) throw InputError("a tool call is malformed");
}

/// Takes `tag` off the front of `text`, after any white space.
bool take_tag(std::string_view& text, std::string_view tag) {
  const std::size_t first = std::min(text.find_first_not_of(" \t\r\n"), text.size());
  if (!text.substr(first).starts_with(tag)) return false;
  text.remove_prefix(first + tag.size());
  return true;
}

std::string_view take_until(std::string_view& text, std::string_view tag) {
  const std::size_t end = text.find(tag);
  require_syntax(end != std::string_view::npos);
  const std::string_view before = text.substr(0, end);
  text.remove_prefix(end + tag.size());
  return before;
}

bool allows_type(const Json& schema, const char* type) {
  if (!schema.is_object()) return false;
  const Json types = schema.value("type", Json());
  // Iterating over a lone text yields that text.
  if (std::ranges::find(types, type) != types.end()) return true;
  const Json choices = schema.value("anyOf", schema.value("oneOf", Json()));
  return std::ranges::any_of(choices, [type](const Json& choice) { return allows_type(choice, type); });
}

/// These formats write a text bare, so only the schema tells the text "1" from the number.
Json typed_value(std::string_view text, const Json& function, const std::string& key) {
  const Json::json_pointer place = Json::json_pointer("/parameters/properties") / key;
  const Json schema = function.contains(place) ? function.at(place) : Json();
  const std::string_view word = trimmed(text);
  const bool is_text = allows_type(schema, "string");
  if ((word == "None" || word == "null") && (!is_text || allows_type(schema, "null"))) return nullptr;
  if (is_text) return text;
  if (word == "True" || word == "False") return word == "True";
  try {
    return parse_json(word);
  } catch (const InputError&) {
    return text;
  }
}

class CallReader {
 public:
  explicit CallReader(const Json& tools) : tools_(tools) {}

  void read_tagged(CallSyntax syntax, std::string_view text) {
    while (text.find(call_tag) != std::string_view::npos) {
      add_content(take_until(text, call_tag));
      const std::string_view body = take_until(text, call_end_tag);
      if (syntax == CallSyntax::hermes) add_object(parse_json(body));
      if (syntax == CallSyntax::qwen_xml) read_qwen_xml(body);
      if (syntax == CallSyntax::glm) read_glm(body);
    }
    add_content(text);
  }

  void read_mistral(std::string_view text) {
    add_content(text.substr(0, text.find(mistral_tag)));
    text.remove_prefix(text.find(mistral_tag));
    while (take_tag(text, mistral_tag)) {
      std::string_view body = text.substr(0, text.find(mistral_tag));
      text.remove_prefix(body.size());
      if (trimmed(body).starts_with('[')) {
        for (const Json& call : parse_json(body)) add_object(call);
        continue;
      }
      std::string_view head = take_until(body, "[ARGS]");
      const bool has_id = head.find("[CALL_ID]") != std::string_view::npos;
      add(std::string(trimmed(has_id ? take_until(head, "[CALL_ID]") : head)), parse_json(body));
      if (has_id) found.calls.back().id = trimmed(head);
    }
    require_syntax(!found.calls.empty());
  }

  void read_llama(std::string_view text) {
    take_tag(text, python_tag);
    add_object(parse_json(text));
  }

  FoundCalls found;

 private:
  void add_content(std::string_view text) {
    if (trimmed(text).empty()) return;
    if (found.calls.empty()) {
      found.content = trimmed_right(text);
    } else {
      found.content.append(found.content.empty() ? "" : "\n").append(trimmed(text));
    }
  }

  [[nodiscard]] const Json& function_named(const std::string& name) const {
    const auto tool = std::ranges::find_if(tools_, [&](const Json& each) { return each["function"]["name"] == name; });
    require_syntax(tool != tools_.end());
    return tool->at("function");
  }

  void add(const std::string& name, const Json& arguments) {
    std::ignore = function_named(name);
    require_syntax(arguments.is_object());
    found.calls.push_back({.name = name, .arguments = arguments.dump(-1, ' ', false, Json::error_handler_t::replace)});
  }

  void add_object(const Json& call) {
    require_syntax(has_text(call, "name"));
    const Json arguments = call.value("arguments", call.value("parameters", Json::object()));
    // Granite sometimes writes them as OpenAI's API does, as JSON within a text.
    add(call["name"].get<std::string>(), arguments.is_string() ? parse_json(arguments.get<std::string>()) : arguments);
    if (has_text(call, "id")) found.calls.back().id = call["id"].get<std::string>();
  }

  void read_qwen_xml(std::string_view body) {
    require_syntax(take_tag(body, "<function="));
    const std::string name(take_until(body, ">"));
    Json arguments = Json::object();
    while (take_tag(body, "<parameter=")) {
      const std::string key(take_until(body, ">"));
      std::string_view value = take_until(body, "</parameter>");
      if (value.starts_with('\n')) value.remove_prefix(1);
      if (value.ends_with('\n')) value.remove_suffix(1);
      arguments[key] = typed_value(value, function_named(name), key);
    }
    require_syntax(trimmed(body) == "</function>");
    add(name, arguments);
  }

  void read_glm(std::string_view body) {
    const std::size_t end = std::min(body.find("<arg_key>"), body.size());
    const std::string name(trimmed(body.substr(0, end)));
    body.remove_prefix(end);
    Json arguments = Json::object();
    while (take_tag(body, "<arg_key>")) {
      const std::string key(trimmed(take_until(body, "</arg_key>")));
      require_syntax(take_tag(body, "<arg_value>"));
      arguments[key] = typed_value(take_until(body, "</arg_value>"), function_named(name), key);
    }
    require_syntax(trimmed(body).empty());
    add(name, arguments);
  }

  const Json& tools_;
};

/// Llama marks no call, so a reply in JSON is one only if it starts with a key of a call.
bool is_llama_call(std::string_view text) {
  if (take_tag(text, python_tag)) return true;
  return take_tag(text, "{") && (take_tag(text, R"("name")") || take_tag(text, R"("type": "function")"));
}

}  // namespace

std::size_t unfinished_marker(std::string_view text, std::string_view marker) {
  for (std::size_t size = std::min(text.size(), marker.size()); size > 0; --size) {
    if (text.ends_with(marker.substr(0, size))) return size;
  }
  return 0;
}

std::size_t start_of_calls(CallSyntax syntax, std::string_view text) {
  if (syntax == CallSyntax::none) return text.size();
  if (syntax == CallSyntax::llama) {
    const std::string_view start = trimmed(text).substr(0, python_tag.size());
    return start.starts_with('{') || python_tag.starts_with(start) ? 0 : text.size();
  }
  const std::string_view marker = syntax == CallSyntax::mistral ? mistral_tag : call_tag;
  return std::min(text.find(marker), text.size() - unfinished_marker(text, marker));
}

std::optional<FoundCalls> find_calls(CallSyntax syntax, std::string_view text, const Json& tools) try {
  const auto holds = [text](std::string_view tag) { return text.find(tag) != std::string_view::npos; };
  CallReader reader(tools);
  if (syntax == CallSyntax::llama) {
    if (is_llama_call(text)) reader.read_llama(text);
  } else if (syntax == CallSyntax::mistral) {
    if (holds(mistral_tag)) reader.read_mistral(text);
  } else if (syntax != CallSyntax::none && (holds(call_tag) || holds(call_end_tag))) {
    require_syntax(holds(call_tag));
    reader.read_tagged(syntax, text);
  }
  if (reader.found.calls.empty()) reader.found.content = text;
  return std::move(reader.found);
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace troupe
