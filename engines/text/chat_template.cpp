#include "engines/text/chat_template.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "engines/support/error.h"
#include "engines/text/jinja/from_json.h"

namespace troupe {
namespace {

using jinja::from_json;
using jinja::Value;
using nlohmann::ordered_json;

/// As transformers does, drops null fields and offers any reasoning under both names that templates read.
Value prepare_message(const ordered_json& message) {
  if (!message.is_object()) throw InputError(R"(each chat message must be an object with "role" and "content")");
  jinja::Entries fields = from_json(message).entries();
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
  return run(prepare_messages(messages), variables, nullptr);
}

TracedChat ChatTemplate::trace(const ordered_json& messages, const ordered_json& variables) const {
  const Value prepared = prepare_messages(messages);
  jinja::Trace trace;
  TracedChat chat{.text = run(prepared, variables, &trace)};
  chat.generated = std::move(trace.generated);
  for (const Value& message : prepared.items()) chat.messages.push_back(trace.passes[&message.entries()]);
  return chat;
}

std::string ChatTemplate::run(const Value& messages, const ordered_json& variables, jinja::Trace* trace) const {
  if (!template_) {
    throw InputError(origin_ + ", " + parse_error_ + "; correct the template, or set data.chat_template to false");
  }
  jinja::Variables all = {{"tools", nullptr}, {"documents", nullptr}, {"add_generation_prompt", true}};
  for (const auto& [name, content] : special_tokens_) all[name] = content;
  for (const auto& [name, value] : variables.items()) all[name] = from_json(value);
  all["messages"] = messages;
  try {
    return template_->render(std::move(all), {.trace = trace});
  } catch (const InputError& error) {
    throw InputError(origin_ + ", " + error.what());
  }
}

}  // namespace troupe
