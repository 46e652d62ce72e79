#pragma once

#include <optional>
#include <string>

#include "apps/tinker/http_server.h"

namespace troupe::tinker {

/// Whether a request may be served, by its head: with `key`, or without one from this process's user. Anything but
/// status 200 is the refusal.
HttpResponse admission_of(const HttpRequest& request, const std::optional<std::string>& key);

}  // namespace troupe::tinker
