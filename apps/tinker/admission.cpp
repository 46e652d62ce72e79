#include "apps/tinker/admission.h"

#include <openssl/crypto.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include "apps/tinker/catalogue.h"
#include "apps/tinker/request.h"
#include "engines/chat/api_error.h"
#include "engines/chat/api_request.h"

namespace troupe::tinker {
namespace {

/// Accepts only `localhost` or an IP address, since anyone can make their own DNS name resolve to loopback.
bool names_loopback(const std::string& host) {
  const std::string name = host.substr(0, host.find(':', host.starts_with('[') ? host.find(']') : 0));
  return name == "[::1]" || name == "localhost" || name.find_first_not_of("0123456789.") == std::string::npos;
}

/// A browser sends no Origin for an image or a link. Sec-Fetch-Site is `none` for an address that the user typed.
bool comes_from_page(const HttpRequest& request) {
  const std::string site = request.header("sec-fetch-site");
  return request.headers.contains("origin") || (!site.empty() && site != "none");
}

HttpResponse admission_without_key(const HttpRequest& request, bool for_anyone) {
  if (!names_loopback(request.header("host"))) {
    return refusal_of(request, 403, "a server without serve.api_key_file must be called localhost, or by its address");
  }
  if (for_anyone || request.user == ::geteuid()) return {};
  if (request.user) {
    spdlog::warn("refused a request from the user {}", *request.user);
  } else {
    spdlog::warn("a client went away in the middle of a request, or is on another host");
  }
  return refusal_of(request, 403, "a server without serve.api_key_file serves only the user who started it");
}

}  // namespace

HttpResponse refusal_of(const HttpRequest& request, int status, const std::string& text) {
  if (!is_openai_path(request.path)) return http_error(status, text);
  return ApiError(status, text, status == 401 ? "invalid_api_key" : "").response();
}

HttpResponse admission_of(const HttpRequest& request, const std::optional<std::string>& key) {
  // A page that the user happens to visit can reach loopback too.
  if (comes_from_page(request)) return refusal_of(request, 403, "this server takes no requests from web pages");
  const bool gets = request.method == "GET";
  const bool asks_health = gets && request.path == std::string(api_path) + "healthz";
  if (!key) {
    if (HttpResponse refusal = admission_without_key(request, asks_health); refusal.status != 200) return refusal;
  } else if (!asks_health && !(gets && request.path.starts_with(downloads_path))) {
    const std::string given = is_openai_path(request.path) ? request.api_key() : request.header("x-api-key");
    if (given.size() != key->size() || CRYPTO_memcmp(given.data(), key->data(), given.size()) != 0) {
      return refusal_of(request, 401, "the API key is not the one in the server's serve.api_key_file");
    }
  }
  if (const std::string encoding = request.header("content-encoding"); !encoding.empty() && encoding != "identity") {
    return refusal_of(request, 415,
                      "this server takes no compressed bodies, as its client/config says; this one is " + encoding);
  }
  return {};
}

}  // namespace troupe::tinker
