#include "engines/hub/hub_settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <optional>

#include "engines/support/error.h"
#include "engines/support/files.h"
#include "engines/support/lower_case.h"
#include "engines/support/secrets.h"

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

/// As Python's os.path.expanduser.
std::string with_home(std::string path) {
  if (!path.starts_with('~')) return path;
  const std::size_t slash = std::min(path.find('/'), path.size());
  if (const auto home = variable({"HOME"}); home && slash == 1) return path.replace(0, 1, *home);
  const passwd* user = slash == 1 ? ::getpwuid(::getuid()) : ::getpwnam(path.substr(1, slash - 1).c_str());
  return user == nullptr ? path : path.replace(0, slash, user->pw_dir);
}

/// As Python's os.path.expandvars, which leaves a variable that is not set as it is written.
std::string with_variables(std::string path) {
  for (std::size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at)) {
    const bool braced = path[at + 1] == '{';
    const std::size_t start = at + (braced ? 2 : 1);
    std::size_t end = start;
    while (std::isalnum(static_cast<unsigned char>(path[end])) != 0 || path[end] == '_') ++end;
    const char* value = braced && path[end] != '}' ? nullptr : std::getenv(path.substr(start, end - start).c_str());
    if (value != nullptr) path.replace(at, end + (braced ? 1 : 0) - at, value);
    at += value != nullptr ? std::string_view(value).size() : 1;
  }
  return path;
}

std::filesystem::path path_from(std::initializer_list<const char*> names, const std::filesystem::path& fallback) {
  return with_variables(with_home(variable(names).value_or(fallback.string())));
}

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = lower_case(variable(names).value_or(""));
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
  register_url_secrets(settings.endpoint);
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) {
    settings.token_advice = "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, which keeps your token from being sent";
  } else {
    settings.token = find_token(home);
    register_secret(settings.token);
    if (variable({"HF_OIDC_RESOURCE"})) settings.token_advice += ", as HF_OIDC_RESOURCE is not supported";
  }
  settings.offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  settings.symlinks = !is_on({"HF_HUB_DISABLE_SYMLINKS"});
  settings.shows_progress = !is_on({"HF_HUB_DISABLE_PROGRESS_BARS"});
  settings.lookup_timeout = timeout_from("HF_HUB_ETAG_TIMEOUT", settings.lookup_timeout);
  settings.download_timeout = timeout_from("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  return settings;
}

}  // namespace troupe
