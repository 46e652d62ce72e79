#include "engines/chat/api_answer.h"

#include <algorithm>
#include <ctime>

#include "engines/chat/api_request.h"
#include "engines/support/random_id.h"
#include "engines/text/text_codec.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

std::string answer_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string event_of(const Json& json) {
  return "data: " + answer_text(json) + "\n\n";
}

Json usage_json(std::span<const Choice> choices, TokenUsage usage) {
  std::int64_t sampled = 0;
  for (const Choice& choice : choices) sampled += std::ssize(choice.tokens());
  return {{"prompt_tokens", usage.prompt},
          {"completion_tokens", sampled},
          {"total_tokens", usage.prompt + sampled},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached}}}};
}

Json finish_reason(const Choice& choice) {
  if (!choice.finished) return nullptr;
  if (choice.response.finish == Finish::length) return "length";
  return choice.reply.calls.empty() ? "stop" : "tool_calls";
}

Json token_json(std::string_view bytes, float logprob) {
  return {{"token", repair_utf8(bytes)},
          {"logprob", logprob},
          {"bytes", std::vector<std::uint8_t>(bytes.begin(), bytes.end())}};
}

/// What `text` has beyond its first `written` bytes.
std::string take_news(const std::string& text, std::size_t& written) {
  std::string news = text.substr(std::min(written, text.size()));
  written += news.size();
  return news;
}

}  // namespace

ApiAnswer::ApiAnswer(const ApiRequest& request, const TextCodec& text)
    : request_(request),
      text_(text),
      id_((request.route == ApiRoute::chat ? "chatcmpl-" : "cmpl-") + random_id()),
      created_(std::time(nullptr)),
      progress_(request.choices, {.characters = count_characters(request.prompt)}) {}

std::string ApiAnswer::whole(std::span<const Choice> choices, TokenUsage usage) {
  Json all = Json::array();
  for (std::size_t index = 0; index < choices.size(); ++index) all.push_back(advance(choices[index], index));
  Json answer = envelope(std::move(all));
  answer["usage"] = usage_json(choices, usage);
  return answer_text(answer);
}

std::string ApiAnswer::events(std::span<const Choice> choices, TokenUsage usage) {
  std::string text;
  for (std::size_t index = 0; index < choices.size(); ++index) {
    Progress& progress = progress_[index];
    if (progress.ended) continue;
    // As in OpenAI's streams, the role comes alone. Its client would count the first chunk's log-probabilities twice.
    if (!progress.begun && request_.route == ApiRoute::chat) {
      text += event_of(envelope(Json::array({advance({}, index)})));
    }
    text += event_of(envelope(Json::array({advance(choices[index], index)})));
  }
  if (!std::ranges::all_of(choices, &Choice::finished)) return text;
  if (request_.stream_usage) {
    Json last = envelope(Json::array());
    last["usage"] = usage_json(choices, usage);
    text += event_of(last);
  }
  return text + "data: [DONE]\n\n";
}

Json ApiAnswer::envelope(Json choices) const {
  const char* const chat = request_.stream ? "chat.completion.chunk" : "chat.completion";
  return {{"id", id_},
          {"object", request_.route == ApiRoute::chat ? chat : "text_completion"},
          {"created", created_},
          {"model", request_.model},
          {"choices", std::move(choices)}};
}

Json ApiAnswer::advance(const Choice& choice, std::size_t index) {
  Progress& progress = progress_[index];
  Json json{{"index", index}};
  if (request_.route == ApiRoute::chat) {
    json[request_.stream ? "delta" : "message"] = message(choice, progress);
  } else {
    json["text"] = take_news(choice.reply.content, progress.content);
  }
  json["logprobs"] = request_.logprobs && !choice.tokens().empty() ? logprobs(choice, progress) : Json();
  json["finish_reason"] = finish_reason(choice);
  progress.begun = true;
  progress.ended = choice.finished;
  return json;
}

Json ApiAnswer::message(const Choice& choice, Progress& progress) const {
  const ParsedReply& reply = choice.reply;
  Json json = Json::object();
  if (!progress.begun) json["role"] = "assistant";
  const std::string content = take_news(reply.content, progress.content);
  json["content"] = content.empty() && !reply.calls.empty() ? Json() : Json(content);
  if (std::string thought = take_news(reply.reasoning, progress.reasoning); !thought.empty()) {
    json["reasoning_content"] = std::move(thought);
  }
  for (std::size_t index = 0; index < reply.calls.size(); ++index) {
    const ToolCall& call = reply.calls[index];
    Json entry{
        {"id", call.id}, {"type", "function"}, {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
    if (request_.stream) entry["index"] = index;
    json["tool_calls"].push_back(std::move(entry));
  }
  return json;
}

Json ApiAnswer::logprobs(const Choice& choice, Progress& progress) const {
  const bool is_chat = request_.route == ApiRoute::chat;
  const std::size_t width = choice.top.likeliest.size() / choice.tokens().size();
  Json json = Json::object();
  for (; progress.tokens < choice.tokens().size(); ++progress.tokens) {
    const std::string_view bytes = text_.spelling(choice.tokens()[progress.tokens]);
    const float logprob = choice.response.logprobs[choice.first + progress.tokens];
    Json top = is_chat ? Json::array() : Json::object();
    for (std::size_t at = progress.tokens * width; at < (progress.tokens + 1) * width; ++at) {
      const std::string_view other = text_.spelling(choice.top.likeliest[at]);
      if (is_chat) {
        top.push_back(token_json(other, choice.top.likeliest_logprobs[at]));
      } else {
        top.emplace(repair_utf8(other), choice.top.likeliest_logprobs[at]);
      }
    }
    if (is_chat) {
      Json entry = token_json(bytes, logprob);
      entry["top_logprobs"] = std::move(top);
      json["content"].push_back(std::move(entry));
      continue;
    }
    json["tokens"].push_back(repair_utf8(bytes));
    json["token_logprobs"].push_back(logprob);
    json["top_logprobs"].push_back(std::move(top));
    json["text_offset"].push_back(progress.characters);
    progress.characters += count_characters(bytes);
  }
  return json;
}

}  // namespace troupe
