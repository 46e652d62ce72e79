#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "engines/hub/hub_settings.h"

namespace troupe {

struct HttpReply {
  long status = 0;
  /// By lower-case name. The hub's own headers (`x-...`) are kept across a redirect.
  std::map<std::string, std::string> headers;
  std::string failure;  ///< Why the exchange broke off; empty if it did not.
  std::chrono::seconds retry_after{0};

  [[nodiscard]] std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

/// Requests to the hub over one connection. Redirects are followed, but the token goes to the endpoint alone.
/// Calls throw Interrupted.
class HttpClient {
 public:
  /// Takes bytes of a successful reply's body, with their place in the file.
  using Sink = std::function<void(std::uint64_t position, std::string_view bytes)>;

  explicit HttpClient(HubSettings settings);

  /// Stops at a redirect that describes the file: the storage behind it may refuse HEAD.
  HttpReply head(const std::string& url);

  /// Asks for the bytes from `offset` on. A server may send the whole file instead.
  HttpReply get(const std::string& url, std::uint64_t offset, const Sink& sink);

 private:
  void prepare(const std::string& url, std::chrono::seconds timeout);

  HubSettings settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

std::string url_escaped(const std::string& text);

}  // namespace troupe
