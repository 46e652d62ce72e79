#include "engines/text/chat_template.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "engines/support/error.h"
#include "engines/text/jinja/from_json.h"
#include "engines/text/jinja/limit_error.h"
#include "engines/text/jinja/printing.h"

namespace troupe {
namespace {

using jinja::from_json;
using jinja::Value;
using nlohmann::ordered_json;

/// As transformers does, drops null fields and offers any reasoning under both names that templates read.
jinja::Entries prepare_message(const ordered_json& message) {
  if (!message.is_object()) throw InputError(R"(each chat message must be an object with "role" and "content")");
  jinja::Entries fields = from_json(message).entries();
  std::erase_if(fields, [](const auto& field) { return field.second.is_none(); });
  for (const char* name : reasoning_keys) {
    if (const Value* reasoning = jinja::find_entry(fields, name)) {
      jinja::Entries aliased = {{"thinking", *reasoning}};
      for (const auto& [key, value] : fields) jinja::set_entry(aliased, key, value);
      jinja::set_entry(aliased, "reasoning_content", *reasoning);
      return aliased;
    }
  }
  return fields;
}

Value with_arguments_as_text(ordered_json calls) {
  for (ordered_json& call : calls) {
    if (!call.contains("function") || !call["function"].contains("arguments")) continue;
    ordered_json& arguments = call["function"]["arguments"];
    if (!arguments.is_string()) arguments = jinja::to_json(from_json(arguments), {});
  }
  return from_json(calls);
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
  if (template_ && source.find("tool_calls") != std::string::npos) find_call_form();
}

void ChatTemplate::find_call_form() {
  const auto messages = ordered_json::parse(R"([{"role": "user", "content": "?"}, {"role": "assistant", "tool_calls": [
      {"id": "call12345", "type": "function", "function": {"name": "troupe_call", "arguments": {"troupe_key": "text"}}}]}])");
  const auto variables = ordered_json::parse(R"({"add_generation_prompt": false, "tools": [{"type": "function",
      "function": {"name": "f", "description": "?", "parameters": {"type": "object", "properties": {}}}}]})");
  CallForm best;
  int best_merit = 0;
  for (const CallForm form :
       {CallForm{false, false}, CallForm{true, false}, CallForm{false, true}, CallForm{true, true}}) {
    call_form_ = form;
    try {
      const std::string text = render(messages, variables);
      const auto holds = [&](const char* part) { return text.find(part) != std::string::npos; };
      const bool clean_arguments = holds("troupe_key") && !holds("{'troupe_key'") && !holds(R"(\"troupe_key)");
      const int merit = holds("troupe_call") ? 1 + static_cast<int>(clean_arguments) : 0;
      if (merit > best_merit) best = form;
      best_merit = std::max(merit, best_merit);
    } catch (const jinja::LimitError&) {
      break;
    } catch (const InputError&) {
      continue;  // The template cannot print this form.
    }
  }
  call_form_ = best;
}

Value ChatTemplate::prepare(const ordered_json& messages) const {
  if (!messages.is_array() || messages.empty()) throw InputError("a chat must be a list of at least one message");
  jinja::Items prepared;
  for (const ordered_json& message : messages) {
    jinja::Entries fields = prepare_message(message);
    if (const auto calls = message.find("tool_calls"); calls != message.end() && calls->is_array() && !calls->empty()) {
      if (const Value* content = jinja::find_entry(fields, "content"); content == nullptr || !content->truthy()) {
        jinja::set_entry(fields, "content", call_form_.null_content ? Value(nullptr) : Value(""));
      }
      if (call_form_.arguments_as_text) jinja::set_entry(fields, "tool_calls", with_arguments_as_text(*calls));
    }
    prepared.emplace_back(std::move(fields));
  }
  return prepared;
}

std::string ChatTemplate::render(const ordered_json& messages, const ordered_json& variables) const {
  return run(prepare(messages), variables, nullptr);
}

TracedChat ChatTemplate::trace(const ordered_json& messages, const ordered_json& variables) const {
  const Value prepared = prepare(messages);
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
    jinja::reword(error, origin_ + ", " + error.what());
  }
}

}  // namespace troupe
