#include "engines/hub/hub_settings.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <optional>

#include "engines/support/error.h"
#include "engines/support/files.h"

namespace troupe {
namespace {

/// The first of `names` that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

std::filesystem::path path_from(std::initializer_list<const char*> names, const std::filesystem::path& fallback) {
  std::string path = variable(names).value_or(fallback.string());
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, variable({"HOME"}).value_or("."));
  return path;
}

bool is_on(std::string value) {
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

std::chrono::seconds timeout_from(const char* name, std::chrono::seconds fallback) {
  const std::optional<std::string> text = variable({name});
  if (!text) return fallback;
  std::chrono::seconds::rep seconds = 0;
  const char* end = text->data() + text->size();
  if (std::from_chars(text->data(), end, seconds).ptr != end || seconds <= 0) {
    throw InputError(std::string(name) + " is '" + *text + "'; set it to a whole number of seconds above 0");
  }
  return std::min<std::chrono::seconds>(std::chrono::seconds(seconds), std::chrono::hours(1));
}

std::string find_token(const std::filesystem::path& home) {
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or("");
  const std::filesystem::path file = path_from({"HF_TOKEN_PATH"}, home / "token");
  if (token.empty() && std::filesystem::is_regular_file(file)) token = read_file(file);
  std::erase_if(token, [](unsigned char c) { return std::isspace(c) != 0; });
  return token;
}

}  // namespace

HubSettings hub_settings_from_environment() {
  const std::filesystem::path home = path_from({"HF_HOME"}, path_from({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  HubSettings settings;
  settings.endpoint = variable({"HF_ENDPOINT"}).value_or(settings.endpoint);
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  settings.cache = path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  settings.token = find_token(home);
  settings.ca_bundle = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}).value_or("");
  settings.offline = is_on(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}).value_or(""));
  settings.lookup_timeout = timeout_from("HF_HUB_ETAG_TIMEOUT", settings.lookup_timeout);
  settings.download_timeout = timeout_from("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  return settings;
}

}  // namespace troupe
