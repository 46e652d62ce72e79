#include "pipelines/config/paths.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "engines/support/error.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') {
    throw InputError("the environment variable " + name + " is not set; export it, or write the path out");
  }
  return value;
}

std::string expand_variables(std::string_view text) {
  std::string result;
  for (std::size_t open = text.find("${"); open != std::string_view::npos; open = text.find("${")) {
    result += text.substr(0, open);
    if (open > 0 && text[open - 1] == '$') {
      result += '{';
      text.remove_prefix(open + 2);
      continue;
    }
    const std::size_t close = text.find('}', open);
    if (close == std::string_view::npos) throw InputError("'${' is never closed; write ${NAME}");
    result += variable(std::string(text.substr(open + 2, close - open - 2)));
    text.remove_prefix(close + 1);
  }
  return result += text;
}

std::string home_of(const std::string& user) {
  if (const char* home = std::getenv("HOME"); user.empty() && home != nullptr && *home != '\0') return home;
  const passwd* entry = user.empty() ? ::getpwuid(::getuid()) : ::getpwnam(user.c_str());
  if (entry == nullptr) throw InputError("~" + user + " has no home folder; write the path out");
  return entry->pw_dir;
}

std::string expand(const std::string& text) {
  if (text.empty()) throw InputError("is empty; give a path");
  if (!text.starts_with('~')) return expand_variables(text);
  const std::size_t slash = std::min(text.find('/'), text.size());
  return home_of(text.substr(1, slash - 1)) + expand_variables(std::string_view(text).substr(slash));
}

bool names_a_scheme(const std::string& text) {
  return text.starts_with("builtin:") || text.find("://") != std::string::npos;
}

/// Only the file system can remove `..`, since it may follow a link.
std::string tidy(const fs::path& path) {
  std::error_code error;
  const bool climbs = std::ranges::find(path, "..") != path.end();
  const fs::path tidied = climbs ? fs::weakly_canonical(path, error) : path.lexically_normal();
  if (error) return path;
  return tidied.has_filename() ? tidied : tidied.parent_path();
}

}  // namespace

std::string resolve_path(const std::string& text, const fs::path& folder) {
  return tidy(folder / expand(text));
}

std::string resolve_data_source(const std::string& text, const fs::path& folder) {
  const std::string source = expand(text);
  return names_a_scheme(source) ? source : tidy(folder / source);
}

std::string resolve_model_path(const std::string& text, const fs::path& folder) {
  const std::string path = expand(text);
  std::error_code ignored;
  const bool could_be_hub_name = !path.starts_with('/') && !path.starts_with('.') && !path.ends_with('/') &&
                                 std::ranges::count(path.substr(0, path.find('@')), '/') <= 1 &&
                                 !fs::exists(folder / path, ignored);
  return names_a_scheme(path) || could_be_hub_name ? path : tidy(folder / path);
}

std::string escape_variables(std::string path) {
  for (std::size_t at = path.find("${"); at != std::string::npos; at = path.find("${", at + 3)) path.insert(at, "$");
  return path;
}

}  // namespace troupe
