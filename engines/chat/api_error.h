#pragma once

#include <string>
#include <utility>

#include "engines/http/http_server.h"
#include "engines/support/error.h"

namespace troupe {

/// A refusal, with the fields of OpenAI's errors.
class ApiError : public InputError {
 public:
  ApiError(int http_status, const std::string& message, std::string error_code = "", std::string parameter = "")
      : InputError(message), status(http_status), code(std::move(error_code)), param(std::move(parameter)) {}

  /// For use in a `catch` block. Any other InputError is a 400, and anything else a 500.
  static ApiError current();

  [[nodiscard]] HttpResponse response() const;

  int status;
  std::string code;
  std::string param;
};

}  // namespace troupe
