#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engines/http/http_server.h"
#include "messages/sampling.h"

namespace troupe {

inline constexpr std::int64_t max_chat_body_mb = 16;

enum class ApiRoute : std::uint8_t { chat, completion, models, model };

/// Whether the path is under /v1 or /oai/api/v1.
bool is_openai_path(std::string_view path);

/// A request to OpenAI's API, checked but for what depends on the model.
struct ApiRequest {
  /// Throws ApiError, which names any route or parameter that is not supported.
  static ApiRequest read(const HttpRequest& head, const std::string& text);

  [[nodiscard]] bool samples() const { return route == ApiRoute::chat || route == ApiRoute::completion; }

  ApiRoute route = ApiRoute::chat;
  std::string model;

  nlohmann::ordered_json messages;  ///< As `read_messages` gives them.
  /// For the chat template: `chat_template_kwargs`, and any `tools`.
  nlohmann::ordered_json variables = nlohmann::ordered_json::object();
  nlohmann::ordered_json callable_tools;  ///< Null if no calls are to be looked for.
  bool parallel_calls = true;

  std::string prompt;  ///< A completion has this or the next.
  std::vector<Token> prompt_ids;

  std::int64_t choices = 1;
  std::optional<std::int32_t> max_tokens;
  SamplingSettings sampling;
  std::optional<std::uint64_t> seed;
  bool logprobs = false;
  std::int32_t top_logprobs = 0;
  bool stream = false;
  bool stream_usage = false;
};

/// Throws InputError unless `tools` is a list of functions with names. Bare functions are put in OpenAI's form.
void check_tools(nlohmann::ordered_json& tools);

/// The answer to a request for one model, which is the first name, or for the list of them.
HttpResponse models_response(ApiRoute route, const std::vector<std::string>& names);

}  // namespace troupe
