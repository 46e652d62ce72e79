#include "engines/hub/http_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

#include "engines/hub/certificates.h"
#include "engines/support/interrupt.h"
#include "engines/support/lower_case.h"

namespace troupe {
namespace {

constexpr long max_redirects = 10;

/// One request's state, as libcurl's callbacks see it.
struct Exchange {
  CURL* curl = nullptr;
  const HttpClient::Sink* sink = nullptr;  ///< Null for HEAD.
  std::uint64_t offset = 0;
  std::uint64_t received = 0;
  HttpReply reply;
  bool satisfied = false;
  std::exception_ptr thrown;

  /// Exceptions must not cross libcurl's C frames. Returns false to end the transfer.
  template <class Action>
  bool guard(const Action& action) noexcept {
    try {
      action();
    } catch (...) {
      thrown = std::current_exception();
    }
    return !thrown && !satisfied;
  }

  void take_header(std::string_view line) {
    line = line.substr(0, line.find_last_not_of(" \r\n") + 1);
    if (line.starts_with("HTTP/")) {
      std::erase_if(reply.headers, [](const auto& header) { return !header.first.starts_with("x-"); });
    } else if (line.empty()) {
      curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply.status);
      satisfied = sink == nullptr && reply.status / 100 == 3 && reply.headers.contains("x-linked-size");
    } else if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      const std::string name = lower_case(std::string(line.substr(0, colon)));
      reply.headers[name] = line.substr(std::min(line.find_first_not_of(' ', colon + 1), line.size()));
    }
  }

  void take_body(std::string_view bytes) {
    if (sink == nullptr || (reply.status != 200 && reply.status != 206)) return;
    (*sink)((reply.status == 206 ? offset : 0) + received, bytes);
    received += bytes.size();
  }
};

template <void (Exchange::*Take)(std::string_view)>
std::size_t on_bytes(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  return exchange.guard([&] { (exchange.*Take)({data, size}); }) ? size : 0;
}

int on_tick(void* context, curl_off_t /*unused*/, curl_off_t /*unused*/, curl_off_t /*unused*/, curl_off_t /*unused*/) {
  return static_cast<Exchange*>(context)->guard(throw_if_interrupted) ? 0 : 1;
}

HttpReply perform(Exchange exchange) {
  CURL* curl = exchange.curl;
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &on_bytes<&Exchange::take_header>);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &on_bytes<&Exchange::take_body>);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &on_tick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode result = curl_easy_perform(curl);
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  exchange.reply.retry_after = std::chrono::seconds(retry_after);
  curl_easy_reset(curl);  // Forgets the pointers above, and keeps the connection.

  if (exchange.thrown) std::rethrow_exception(exchange.thrown);
  if (result != CURLE_OK && !exchange.satisfied) {
    exchange.reply.failure = detail[0] != '\0' ? detail.data() : curl_easy_strerror(result);
  }
  return std::move(exchange.reply);
}

}  // namespace

HttpClient::HttpClient(HubSettings settings)
    : settings_(std::move(settings)), curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) throw std::runtime_error("libcurl could not start");
}

void HttpClient::prepare(const std::string& url, std::chrono::seconds timeout) {
  CURL* curl = curl_.get();
  const long seconds = timeout.count();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "troupe/" TROUPE_VERSION);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, max_redirects);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);  // Or an interrupt would wait for a stuck name lookup.
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, seconds);
  trust_certificates(curl);
  if (!settings_.token.empty()) {
    // libcurl withholds a bearer token from a redirect to another host, port or scheme.
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }
}

HttpReply HttpClient::head(const std::string& url) {
  prepare(url, settings_.lookup_timeout);
  curl_easy_setopt(curl_.get(), CURLOPT_NOBODY, 1L);
  return perform({.curl = curl_.get()});
}

HttpReply HttpClient::get(const std::string& url, std::uint64_t offset, const Sink& sink) {
  prepare(url, settings_.download_timeout);
  if (offset > 0) curl_easy_setopt(curl_.get(), CURLOPT_RANGE, (std::to_string(offset) + "-").c_str());
  return perform({.curl = curl_.get(), .sink = &sink, .offset = offset});
}

std::string url_escaped(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(curl_easy_escape(nullptr, text.c_str(), 0), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

}  // namespace troupe
