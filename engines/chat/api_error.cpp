#include "engines/chat/api_error.h"

#include <nlohmann/json.hpp>

namespace troupe {

ApiError ApiError::current() {
  try {
    throw;
  } catch (const ApiError& error) {
    return error;
  } catch (const InputError& error) {
    return {400, error.what()};
  } catch (const std::exception& error) {
    return {500, error.what()};
  }
}

HttpResponse ApiError::response() const {
  using Json = nlohmann::ordered_json;
  constexpr std::size_t longest = 2000;  // A message may quote a request of any size.
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text.substr(0, longest)); };
  const char* type = "invalid_request_error";
  if (status == 429) type = "rate_limit_error";
  if (status >= 500) type = "server_error";
  const Json error{{"message", or_null(what())}, {"type", type}, {"param", or_null(param)}, {"code", or_null(code)}};
  return {.status = status, .body = Json{{"error", error}}.dump(-1, ' ', false, Json::error_handler_t::replace)};
}

}  // namespace troupe
