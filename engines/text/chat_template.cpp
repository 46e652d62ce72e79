#include "engines/text/chat_template.h"

#include <nlohmann/json.hpp>

#include <cstdint>
#include <utility>

#include "engines/support/error.h"

namespace troupe {
namespace {

using jinja::Value;
using nlohmann::ordered_json;

Value to_value(const ordered_json& source, int depth = 0) {
  jinja::check_depth(depth);
  if (source.is_string()) return source.get<std::string>();
  if (source.is_boolean()) return source.get<bool>();
  if (source.is_number_float()) return source.get<double>();
  if (source.is_number_unsigned() && !std::in_range<std::int64_t>(source.get<std::uint64_t>())) {
    throw InputError("the number " + source.dump() + " is too large for a chat template; write it as a string");
  }
  if (source.is_number()) return source.get<std::int64_t>();
  if (source.is_array()) {
    jinja::Items items;
    for (const ordered_json& item : source) items.push_back(to_value(item, depth + 1));
    return items;
  }
  if (source.is_object()) {
    jinja::Entries entries;
    for (const auto& [key, item] : source.items()) entries.emplace_back(key, to_value(item, depth + 1));
    return entries;
  }
  return nullptr;
}

/// As transformers does, drops null fields and offers any reasoning under both names that templates read.
Value prepare_message(const ordered_json& message) {
  if (!message.is_object()) throw InputError(R"(each chat message must be an object with "role" and "content")");
  jinja::Entries fields = to_value(message).entries();
  std::erase_if(fields, [](const auto& field) { return field.second.is_none(); });
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    if (const Value* reasoning = jinja::find_entry(fields, name)) {
      jinja::Entries aliased = {{"thinking", *reasoning}};
      for (const auto& [key, value] : fields) jinja::set_entry(aliased, key, value);
      jinja::set_entry(aliased, "reasoning_content", *reasoning);
      return aliased;
    }
  }
  return fields;
}

Value prepare_messages(const ordered_json& messages) {
  if (!messages.is_array() || messages.empty()) throw InputError("a chat must be a list of at least one message");
  jinja::Items prepared;
  for (const ordered_json& message : messages) prepared.push_back(prepare_message(message));
  return prepared;
}

}  // namespace

ChatTemplate::ChatTemplate(std::string origin, const std::string& source,
                           std::map<std::string, std::string> special_tokens)
    : origin_(std::move(origin)), special_tokens_(std::move(special_tokens)) {
  try {
    template_.emplace(source);
  } catch (const InputError& error) {
    parse_error_ = error.what();
  }
}

std::string ChatTemplate::render(const ordered_json& messages, const ordered_json& variables) const {
  if (!template_) {
    throw InputError(origin_ + ", " + parse_error_ + "; correct the template, or set data.chat_template to false");
  }
  jinja::Variables all = {{"tools", nullptr}, {"documents", nullptr}, {"add_generation_prompt", true}};
  for (const auto& [name, content] : special_tokens_) all[name] = content;
  for (const auto& [name, value] : variables.items()) all[name] = to_value(value);
  all["messages"] = prepare_messages(messages);
  try {
    return template_->render(std::move(all));
  } catch (const InputError& error) {
    throw InputError(origin_ + ", " + error.what());
  }
}

}  // namespace troupe
