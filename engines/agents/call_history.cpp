#include "engines/agents/call_history.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "engines/chat/reply_text.h"
#include "engines/data/chat_messages.h"
#include "engines/support/error.h"
#include "engines/support/random.h"
#include "engines/support/trim.h"
#include "engines/text/chat_template.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

std::uint64_t hash_text(std::string_view text) {
  return std::hash<std::string_view>()(text);
}

/// Equal for values that a client may turn into each other when it writes JSON again: keys in any order, 1.0 and 1.
std::uint64_t hash_value(const Json& value) {
  auto hash = static_cast<std::uint64_t>(value.type());
  if (value.is_number()) return std::hash<double>()(value.get<double>());
  if (value.is_string()) return random_bits({hash, hash_text(value.get_ref<const std::string&>())});
  if (value.is_boolean()) return random_bits({hash, value.get<bool>() ? 1U : 0U});
  for (const auto& [key, item] : value.items()) hash += random_bits({hash_text(key), hash_value(item)});
  return hash;
}

std::string_view reasoning_of(const Json& message) {
  for (const char* key : reasoning_keys) {
    if (has_text(message, key)) return trimmed(message[key].get_ref<const std::string&>());
  }
  return {};
}

std::string_view content_in(const Json& message) {
  return trimmed(message["content"].get_ref<const std::string&>());
}

/// It leaves out the ids of tool calls, which clients replace, and the fields that they add.
std::uint64_t hash_with(std::uint64_t before, const Json& message) {
  std::uint64_t hash = random_bits(
      {before, hash_value(message["role"]), hash_text(content_in(message)), hash_text(reasoning_of(message))});
  if (!message.contains("tool_calls")) return hash;
  for (const Json& call : message["tool_calls"]) {
    hash = random_bits({hash, hash_value(call["function"]["name"]), hash_value(call["function"]["arguments"])});
  }
  return hash;
}

Json as_message(const ParsedReply& reply) {
  Json message{{"role", "assistant"}, {"content", reply.content}, {"reasoning_content", reply.reasoning}};
  for (const ToolCall& call : reply.calls) {
    message["tool_calls"].push_back({{"function", {{"name", call.name}, {"arguments", Json::parse(call.arguments)}}}});
  }
  return message;
}

}  // namespace

bool CallHistory::Call::starts(std::string_view text) const {
  return text.size() >= text_size && hash_text(text.substr(0, text_size)) == text_hash;
}

CallHistory::Input CallHistory::input_for(const ApiRequest& request) const {
  Input input = request.route == ApiRoute::chat ? chat_input(request) : completion_input(request);
  if (!input.ids.empty()) return input;
  EncodedText whole = model_.encode(request);
  return {.ids = std::move(whole.tokens), .text = std::move(whole.text), .chat = input.chat};
}

CallHistory::Input CallHistory::chat_input(const ApiRequest& request) const {
  std::vector<std::uint64_t> hashes{hash_value(request.variables)};
  for (const Json& message : request.messages) hashes.push_back(hash_with(hashes.back(), message));
  Input input{.chat = hashes.back()};
  for (std::size_t reply = request.messages.size(); reply-- > 0;) {
    const auto newest_first = calls_ | std::views::reverse;
    const auto call = std::ranges::find(newest_first, std::optional(hashes[reply + 1]), &Call::chat);
    if (call == newest_first.end()) continue;
    if (input.text.empty()) input.text = model_.text().render_chat(request.messages, request.variables);
    if (auto ids = continue_chat(*call, request, reply, input.text)) {
      input.ids = std::move(*ids);
      break;
    }
  }
  return input;
}

std::optional<std::vector<Token>> CallHistory::continue_chat(const Call& call, const ApiRequest& request,
                                                             std::size_t reply, std::string_view text) const try {
  // A template may drop earlier reasoning, or move the tools. The model then reads what it would in any other server.
  if (!call.starts(text)) return std::nullopt;
  const Json& message = request.messages[reply];
  std::string_view printed = text.substr(call.text_size);
  if (model_.format().take_reasoning(printed, call.in_thought).reasoning != reasoning_of(message) ||
      printed.find(content_in(message)) == std::string_view::npos) {
    return std::nullopt;
  }

  const TextCodec& codec = model_.text();
  Json messages = request.messages;
  messages[reply] = {{"role", "assistant"}, {"content", reply_stand_in}};
  for (std::size_t later = reply + 1; later < messages.size(); ++later) {
    Json& content = messages[later]["content"];
    if (messages[later]["role"] == "tool") content = codec.keep_as_text(content.get<std::string>());
  }
  const std::string chat = codec.render_chat(messages, request.variables);
  const std::size_t found = chat.find(reply_stand_in);
  if (found == std::string::npos || found != chat.rfind(reply_stand_in)) return std::nullopt;

  std::vector<Token> ids = branches_.ids_through(call.place);
  const std::vector<Token> rest = encode_after_reply(chat.substr(found + std::string_view(reply_stand_in).size()),
                                                     std::span(ids).last(call.place.end - call.place.first), codec);
  ids.insert(ids.end(), rest.begin(), rest.end());
  return ids;
} catch (const InputError&) {
  return std::nullopt;  // The template does not take the stand-in, as when it looks a tool's answer up by its call.
}

CallHistory::Input CallHistory::completion_input(const ApiRequest& request) const {
  const Call* longest = nullptr;
  for (const Call& call : calls_) {
    const bool is_longer = longest == nullptr || call.text_size >= longest->text_size;
    if (!call.chat && is_longer && call.starts(request.prompt)) longest = &call;
  }
  if (longest == nullptr || request.prompt.empty()) return {};
  Input input{.ids = branches_.ids_through(longest->place), .text = request.prompt};
  const std::string_view added = std::string_view(request.prompt).substr(longest->text_size);
  const std::vector<Token> rest = model_.text().encode(added, /*add_special_tokens=*/false);
  // Some tokenizers put a space before a text that is encoded alone.
  std::string spelt;
  for (const Token token : rest) spelt += model_.text().spelling(token);
  if (spelt != added) return {};
  input.ids.insert(input.ids.end(), rest.begin(), rest.end());
  return input;
}

void CallHistory::add(ApiRoute route, const Input& input, const Choice& choice, ReplyPlace place) {
  if (route == ApiRoute::completion) {
    const std::string text = input.text + model_.text().spell(choice.tokens());
    calls_.push_back({.text_size = text.size(), .text_hash = hash_text(text), .place = place});
  } else if (!choice.trimmed && !choice.reply.in_thought) {  // Otherwise no chat has what was sampled.
    const std::string_view text = std::string_view(input.text).substr(0, input.text.find_last_not_of(" \n") + 1);
    calls_.push_back({.chat = hash_with(input.chat, as_message(choice.reply)),
                      .text_size = text.size(),
                      .text_hash = hash_text(text),
                      .in_thought = model_.format().opens_thought(text),
                      .place = place});
  }
}

}  // namespace troupe
