#include "engines/chat/chat_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "engines/chat/api_error.h"
#include "engines/chat/api_request.h"

namespace troupe {
namespace {

[[noreturn]] void refuse_length(const ApiRequest& request, std::int64_t context, const std::string& tokens) {
  throw ApiError(400,
                 fmt::format("This model's maximum context length is {} tokens, and the prompt has {}, which leaves no "
                             "room for a reply",
                             context, tokens),
                 "context_length_exceeded", request.route == ApiRoute::chat ? "messages" : "prompt");
}

}  // namespace

ChatModel::ChatModel(std::shared_ptr<const TextCodec> text, std::int64_t context)
    : text_(std::move(text)), format_(*text_), context_(context) {
  for (Token token = 0; std::cmp_less(token, text_->vocabulary_size()); ++token) {
    longest_token_ = std::max(longest_token_, text_->spelling(token).size());
  }
}

void ChatModel::prepare(ApiRequest& request, const nlohmann::ordered_json& defaults) const {
  std::size_t bytes = request.prompt.size();
  for (const auto& message : request.messages) bytes += message["content"].get_ref<const std::string&>().size();
  if (std::cmp_greater(std::max(bytes / longest_token_, request.messages.size()), context_)) {
    refuse_length(request, context_, "more");
  }
  const auto is_unknown = [this](Token id) { return std::cmp_greater_equal(id, text_->vocabulary_size()); };
  if (std::ranges::any_of(request.prompt_ids, is_unknown)) {
    throw ApiError(400, fmt::format("'prompt' has an id outside the vocabulary of {}", text_->vocabulary_size()),
                   "invalid_value", "prompt");
  }
  if (request.route != ApiRoute::chat) return;
  if (!text_->has_chat_template()) throw InputError("the model has no chat template; use /v1/completions");
  try {
    if (request.variables.contains("tools")) format_.require_tools();
  } catch (const InputError& error) {
    throw ApiError(400, error.what(), "unsupported_parameter", "tools");
  }
  for (const auto& [name, value] : defaults.items()) {
    if (name != "tools" && !request.variables.contains(name)) request.variables[name] = value;
  }
  request.variables["add_generation_prompt"] = true;
}

EncodedText ChatModel::encode(const ApiRequest& request) const {
  if (request.route == ApiRoute::chat) return text_->encode_prompt(request.messages, request.variables);
  if (!request.prompt_ids.empty()) return {.text = text_->spell(request.prompt_ids), .tokens = request.prompt_ids};
  return {.text = request.prompt, .tokens = text_->encode(request.prompt, /*add_special_tokens=*/true)};
}

void ChatModel::check_room(const ApiRequest& request, std::size_t prompt_tokens) const {
  if (prompt_tokens == 0) throw InputError("the prompt has no tokens; give it some text");
  if (room(request, prompt_tokens) < 1) refuse_length(request, context_, std::to_string(prompt_tokens));
}

std::int64_t ChatModel::room(const ApiRequest& request, std::size_t prompt_tokens) const {
  // The likeliest tokens come from scoring the whole reply as a prompt, which needs room for a token itself.
  const std::int64_t left = context_ - static_cast<std::int64_t>(prompt_tokens) - (request.top_logprobs > 0 ? 1 : 0);
  return request.max_tokens ? std::min<std::int64_t>(left, *request.max_tokens) : left;
}

}  // namespace troupe
