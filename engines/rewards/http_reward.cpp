#include <curl/curl.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "engines/hub/certificates.h"
#include "engines/rewards/built_in_rewards.h"
#include "engines/rewards/remote_reward.h"
#include "engines/scripts/json_lines_child.h"
#include "engines/support/interrupt.h"
#include "engines/support/secrets.h"
#include "engines/support/trim.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

std::size_t keep_body(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  std::string& body = *static_cast<std::string*>(context);
  return body.append(data, size).size() > max_reply_bytes ? 0 : size;
}

int end_if_interrupted(void* /*context*/, curl_off_t /*unused*/, curl_off_t /*unused*/, curl_off_t /*unused*/,
                       curl_off_t /*unused*/) try {
  throw_if_interrupted();
  return 0;
} catch (const Interrupted&) {
  return 1;
}

std::string read_token(const std::string& variable) {
  const char* value = std::getenv(variable.c_str());
  if (value == nullptr || trimmed(value).empty()) {
    throw InputError("the variable that the reward's token_env names is not set; export it, on every host that scores");
  }
  register_secret(trimmed(value));
  return std::string(trimmed(value));
}

/// Whether the service did not answer, as opposed to a URL or a certificate that will never do.
bool is_silence(CURLcode result) {
  constexpr std::array codes{
      CURLE_COULDNT_RESOLVE_PROXY, CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_OPERATION_TIMEDOUT,
      CURLE_SSL_CONNECT_ERROR,     CURLE_GOT_NOTHING,          CURLE_SEND_ERROR,      CURLE_RECV_ERROR,
      CURLE_SEND_FAIL_REWIND,      CURLE_PARTIAL_FILE,         CURLE_HTTP2,           CURLE_HTTP2_STREAM};
  return std::ranges::count(codes, result) > 0;
}

/// Keeps its connection between calls. Messages leave the URL out, since it may hold a secret.
class HttpGrader final : public Grader {
 public:
  explicit HttpGrader(const RewardSettings& settings)
      : headers_(curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all),
        curl_(curl_easy_init(), curl_easy_cleanup) {
    if (!curl_ || !headers_ || curl_slist_append(headers_.get(), "Expect:") == nullptr) {
      throw std::runtime_error("libcurl could not start");
    }
    set(CURLOPT_URL, settings.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "troupe/" TROUPE_VERSION);
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_TIMEOUT_MS, static_cast<long>(std::ceil(settings.timeout_seconds * 1000)));
    set(CURLOPT_ERRORBUFFER, detail_.data());
    set(CURLOPT_WRITEFUNCTION, &keep_body);
    set(CURLOPT_WRITEDATA, &body_);
    set(CURLOPT_XFERINFOFUNCTION, &end_if_interrupted);
    set(CURLOPT_NOPROGRESS, 0L);
    trust_certificates(curl_.get());
    if (!settings.token_env.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, read_token(settings.token_env).c_str());
    }
  }

  Json call(const Json& request) override {
    set(CURLOPT_COPYPOSTFIELDS, request.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
    body_.clear();
    detail_[0] = '\0';
    const CURLcode result = curl_easy_perform(curl_.get());
    throw_if_interrupted();
    if (body_.size() > max_reply_bytes)
      throw GraderError(fmt::format("replied with over {} MiB", max_reply_bytes >> 20U));
    if (result != CURLE_OK) {
      throw GraderError(detail_[0] != '\0' ? detail_.data() : curl_easy_strerror(result),
                        is_silence(result) ? Setback::outage : Setback::error);
    }
    check_status();
    try {
      return parse_reply(body_);
    } catch (const std::runtime_error& error) {
      throw GraderError(error.what());
    }
  }

 private:
  template <class Setting>
  void set(CURLoption option, Setting value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  void check_status() const {
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    if (status / 100 == 2) return;
    curl_off_t pause = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RETRY_AFTER, &pause);
    const std::string detail = status / 100 == 3 ? "redirects are not followed, so give the final URL"
                                                 : repair_utf8(mask_secrets(trimmed(body_)).substr(0, 500));
    throw GraderError(fmt::format("HTTP status {}{}{}", status, detail.empty() ? "" : ": ", detail),
                      status >= 500 || status == 408 || status == 429 ? Setback::outage : Setback::refusal,
                      std::chrono::seconds(pause));
  }

  std::array<char, CURL_ERROR_SIZE> detail_{};
  std::string body_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_;
  std::unique_ptr<CURL, void (*)(CURL*)> curl_;
};

}  // namespace

std::shared_ptr<Reward> make_http_reward(const RewardSettings& settings) {
  if (!settings.url.starts_with("http://") && !settings.url.starts_with("https://")) {
    throw InputError("the http reward needs a url that starts with http:// or https://");
  }
  register_url_secrets(settings.url);
  return make_remote_reward(settings, "the reward '" + part_name(settings) + "'",
                            [&] { return std::make_unique<HttpGrader>(settings); });
}

}  // namespace troupe
