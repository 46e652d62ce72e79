#pragma once

#include <optional>
#include <string>

#include "engines/http/http_server.h"

namespace troupe::tinker {

/// An error in the form of the API that the request is for.
HttpResponse refusal_of(const HttpRequest& request, int status, const std::string& text);

/// Decides from its headers whether a request may be served. It must carry `key` or, if there is no key, come from this
/// process's user. Any status but 200 is the refusal to send.
HttpResponse admission_of(const HttpRequest& request, const std::optional<std::string>& key);

}  // namespace troupe::tinker
