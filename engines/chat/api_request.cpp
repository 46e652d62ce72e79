#include "engines/chat/api_request.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "engines/chat/api_error.h"
#include "engines/data/chat_messages.h"
#include "engines/data/json_text.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::int64_t max_choices = 128;
constexpr std::int64_t max_top_logprobs = 20;
constexpr std::size_t max_stop_strings = 16;
constexpr std::size_t max_stop_bytes = 1024;
constexpr std::int32_t default_completion_tokens = 16;
constexpr std::int64_t largest_count = std::numeric_limits<std::int32_t>::max();

[[noreturn]] void refuse_value(const std::string& name, const std::string& expected) {
  throw ApiError(400, fmt::format("'{}' must be {}", name, expected), "invalid_value", name);
}

[[noreturn]] void refuse_unsupported(const std::string& name, const std::string& what) {
  throw ApiError(400, what + " is not supported", "unsupported_parameter", name);
}

/// Takes parameters out of a body, so that those which nothing reads can be refused. Null counts as left out.
class Parameters {
 public:
  explicit Parameters(Json body) : body_(std::move(body)) {}

  Json take(const std::string& name) {
    const auto found = body_.find(name);
    return found == body_.end() ? Json() : std::exchange(*found, nullptr);
  }

  std::optional<bool> flag(const std::string& name) {
    const Json value = take(name);
    if (value.is_null()) return std::nullopt;
    if (!value.is_boolean()) refuse_value(name, "true or false");
    return value.get<bool>();
  }

  std::optional<double> number(const std::string& name, double least, double most) {
    const Json value = take(name);
    if (value.is_null()) return std::nullopt;
    if (!value.is_number() || value.get<double>() < least || value.get<double>() > most) {
      refuse_value(name, fmt::format("a number from {} to {}", least, most));
    }
    return value.get<double>();
  }

  std::optional<std::int32_t> whole(const std::string& name, std::int64_t least, std::int64_t most) {
    const Json value = take(name);
    if (value.is_null()) return std::nullopt;
    if (!value.is_number_integer() || value.get<double>() < static_cast<double>(least) ||
        value.get<double>() > static_cast<double>(most)) {
      refuse_value(name, fmt::format("a whole number from {} to {}", least, most));
    }
    return value.get<std::int32_t>();
  }

  void refuse_rest() const {
    // These label a request, and ask nothing of its answer.
    static const std::set<std::string> labels{"user", "metadata", "safety_identifier", "prompt_cache_key"};
    static const Json neutral = Json::parse(R"({
        "frequency_penalty": [0], "presence_penalty": [0], "repetition_penalty": [1], "min_p": [0], "logit_bias": [{}],
        "response_format": [{"type": "text"}], "modalities": [["text"]], "store": [false], "best_of": [1],
        "echo": [false], "suffix": [""], "service_tier": ["auto", "default"]})");
    for (const auto& [name, value] : body_.items()) {
      if (value.is_null() || labels.contains(name)) continue;
      const auto allowed = neutral.find(name);
      if (allowed == neutral.end()) refuse_unsupported(name, fmt::format("the parameter '{}'", name));
      if (std::find(allowed->begin(), allowed->end(), value) != allowed->end()) continue;
      refuse_unsupported(name, fmt::format("'{}' other than {}", name, allowed->front().dump()));
    }
  }

 private:
  Json body_;
};

/// Gives an InputError the name of the parameter that `read` reads.
template <class Read>
void reading_parameter(const char* name, const Read& read) try {
  read();
} catch (const InputError& error) {
  throw ApiError(400, fmt::format("'{}': {}", name, error.what()), "invalid_value", name);
}

Json read_chat_messages(Json given) {
  if (!given.is_array() || given.empty()) throw InputError("must be a list of at least one message");
  for (Json& message : given) {
    const bool is_reply = has_text(message, "role") && message["role"] == "assistant";
    if (is_reply && message["content"].is_null()) message["content"] = "";
  }
  Json messages = read_messages(given, "user", "request");
  for (const Json& message : messages) {
    const Json& role = message["role"];
    if (role != "system" && role != "user" && role != "assistant" && role != "tool") {
      throw InputError(fmt::format("the role {} is not supported", role.dump()));
    }
    if (!message["content"].is_string()) throw InputError("images, audio and files are not supported; send only text");
  }
  return messages;
}

void read_chat(Parameters& body, ApiRequest& request) {
  reading_parameter("messages", [&] { request.messages = read_chat_messages(body.take("messages")); });
  if (Json given = body.take("chat_template_kwargs"); !given.is_null()) {
    if (!given.is_object() || given.contains("tools") || given.contains("add_generation_prompt")) {
      refuse_value("chat_template_kwargs", "an object, without tools or add_generation_prompt");
    }
    request.variables = std::move(given);
  }
  Json tools = body.take("tools");
  const Json choice = body.take("tool_choice");
  if (!choice.is_null() && choice != "auto" && choice != "none") {
    refuse_unsupported("tool_choice", R"('tool_choice' other than "auto" or "none")");
  }
  if (!tools.empty()) {
    reading_parameter("tools", [&] { check_tools(tools); });
    if (choice != "none") request.callable_tools = tools;
    request.variables["tools"] = std::move(tools);
  }
  request.parallel_calls = body.flag("parallel_tool_calls").value_or(true);
  if (const auto newer = body.whole("max_completion_tokens", 1, largest_count)) request.max_tokens = newer;
  request.logprobs = body.flag("logprobs").value_or(false);
  request.top_logprobs = body.whole("top_logprobs", 0, max_top_logprobs).value_or(0);
  if (request.top_logprobs > 0 && !request.logprobs) refuse_value("top_logprobs", "given with 'logprobs': true");
}

void read_completion(Parameters& body, ApiRequest& request) {
  Json prompt = body.take("prompt");
  if (prompt.is_array() && !prompt.empty() && !prompt.front().is_number()) {
    if (prompt.size() > 1) refuse_unsupported("prompt", "a list of several prompts");
    prompt = Json(prompt.front());
  }
  const auto is_id = [](const Json& id) { return id.is_number_unsigned() && id.get<std::uint64_t>() <= largest_count; };
  if (prompt.is_string() && !prompt.get_ref<const std::string&>().empty()) {
    request.prompt = prompt.get<std::string>();
  } else if (prompt.is_array() && !prompt.empty() && std::ranges::all_of(prompt, is_id)) {
    request.prompt_ids = prompt.get<std::vector<Token>>();
  } else {
    refuse_value("prompt", "a text or a list of token ids, and not empty");
  }
  request.max_tokens = request.max_tokens.value_or(default_completion_tokens);
  const std::optional<std::int32_t> top = body.whole("logprobs", 0, max_top_logprobs);
  request.logprobs = top.has_value();
  request.top_logprobs = top.value_or(0);
}

SamplingSettings read_sampling(Parameters& body) {
  SamplingSettings sampling{.temperature = body.number("temperature", 0, 2).value_or(1.0),
                            .top_k = std::max(0, body.whole("top_k", -1, largest_count).value_or(0)),
                            .top_p = body.number("top_p", 0, 1).value_or(1.0),
                            .ignore_eos = body.flag("ignore_eos").value_or(false)};
  if (sampling.top_p == 0) {
    sampling.top_p = 1;
    sampling.top_k = 1;
  }
  const Json stops = body.take("stop");
  for (const Json& stop : stops) {
    const std::size_t size = stop.is_string() ? stop.get_ref<const std::string&>().size() : 0;
    if (stops.is_object() || stops.size() > max_stop_strings || size == 0 || size > max_stop_bytes) {
      refuse_value("stop", fmt::format("up to {} texts, each of 1 to {} bytes", max_stop_strings, max_stop_bytes));
    }
    sampling.stop.push_back(stop.get<std::string>());
  }
  return sampling;
}

void read_streaming(Parameters& body, ApiRequest& request) {
  request.stream = body.flag("stream").value_or(false);
  Json given = body.take("stream_options");
  if (given.is_null()) return;
  if (!given.is_object() || !request.stream) refuse_value("stream_options", "an object, given with 'stream': true");
  Parameters options(std::move(given));
  request.stream_usage = options.flag("include_usage").value_or(false);
  if (options.flag("include_obfuscation").value_or(false)) refuse_unsupported("stream_options", "include_obfuscation");
  options.refuse_rest();
}

std::optional<std::string_view> route_name(std::string_view path) {
  for (const std::string_view root : {"/v1/", "/oai/api/v1/"}) {
    if (path.starts_with(root)) return path.substr(root.size());
  }
  return std::nullopt;
}

Json parse_api_body(const std::string& text) try {
  Json body = parse_json(text);
  if (!body.is_object()) throw InputError("not a JSON object");
  return body;
} catch (const InputError& error) {
  throw ApiError(400, fmt::format("the body cannot be read: {}", error.what()), "invalid_json");
}

}  // namespace

bool is_openai_path(std::string_view path) {
  return route_name(path).has_value();
}

ApiRequest ApiRequest::read(const HttpRequest& head, const std::string& text) {
  constexpr std::string_view one_model = "models/";
  const std::string_view name = route_name(head.path).value_or("");
  if (head.method == "GET" && name == "models") return {.route = ApiRoute::models};
  if (head.method == "GET" && name.starts_with(one_model)) {
    return {.route = ApiRoute::model, .model = std::string(name.substr(one_model.size()))};
  }
  if (head.method != "POST" || (name != "chat/completions" && name != "completions")) {
    throw ApiError(404,
                   fmt::format("{} {} is not supported; the routes are POST /v1/chat/completions, POST /v1/completions "
                               "and GET /v1/models",
                               head.method, head.path),
                   "unknown_url");
  }
  if (std::ssize(text) > (max_chat_body_mb << 20)) {
    throw ApiError(413, fmt::format("the body is above {} MiB", max_chat_body_mb), "request_too_large");
  }
  Parameters body(parse_api_body(text));
  ApiRequest request{.route = name == "completions" ? ApiRoute::completion : ApiRoute::chat};
  const Json model = body.take("model");
  if (!model.is_string()) refuse_value("model", "the name of a model");
  request.model = model.get<std::string>();
  request.choices = body.whole("n", 1, max_choices).value_or(1);
  request.max_tokens = body.whole("max_tokens", 1, largest_count);
  request.sampling = read_sampling(body);
  if (const Json seed = body.take("seed"); !seed.is_null()) {
    if (!seed.is_number_integer()) refuse_value("seed", "a whole number");
    request.seed = seed.get<std::uint64_t>();
  }
  read_streaming(body, request);
  request.route == ApiRoute::chat ? read_chat(body, request) : read_completion(body, request);
  body.refuse_rest();
  return request;
}

void check_tools(Json& tools) {
  if (tools.is_array()) wrap_tools(tools);
  const auto is_function = [](const Json& tool) {
    return tool.contains("function") && has_text(tool["function"], "name");
  };
  if (!tools.is_array() || !std::ranges::all_of(tools, is_function)) {
    throw InputError(R"(only functions are supported; give [{"type": "function", "function": {"name": ...}}])");
  }
}

HttpResponse models_response(ApiRoute route, const std::vector<std::string>& names) {
  Json models = Json::array();
  for (const std::string& name : names) {
    models.push_back({{"id", name}, {"object", "model"}, {"created", 0}, {"owned_by", "troupe"}});
  }
  const Json answer = route == ApiRoute::model ? models.front() : Json{{"object", "list"}, {"data", models}};
  return {.body = answer.dump(-1, ' ', false, Json::error_handler_t::replace)};
}

}  // namespace troupe
