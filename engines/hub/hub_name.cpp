#include "engines/hub/hub_name.h"

#include <algorithm>
#include <cctype>

#include "engines/support/percent_decoded.h"

namespace troupe {
namespace {

bool is_repository(std::string_view name) {
  const std::size_t slash = name.find('/');
  if (slash == std::string_view::npos) return is_plain_name(name);
  return is_plain_name(name.substr(0, slash)) && is_plain_name(name.substr(slash + 1));
}

/// A revision becomes a path in the cache, so no part of it may be empty or start with a dot, as in Git.
bool is_revision(const std::string& revision) {
  const std::string parts = "/" + revision + "/";
  return parts.find("//") == std::string::npos && parts.find("/.") == std::string::npos &&
         std::ranges::none_of(revision, [](unsigned char c) { return c <= ' ' || c == '\\'; });
}

}  // namespace

std::optional<HubName> parse_hub_name(std::string_view text) {
  const std::size_t at = text.find('@');
  HubName name{.repository = std::string(text.substr(0, at))};
  if (at != std::string_view::npos) name.revision = percent_decoded(text.substr(at + 1));
  if (!is_repository(name.repository) || !is_revision(name.revision)) return std::nullopt;
  return name;
}

bool is_commit(std::string_view revision) {
  return (revision.size() == 40 || revision.size() == 64) &&
         revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_plain_name(std::string_view name) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !name.empty() && name.front() != '.' && std::ranges::all_of(name, is_plain);
}

}  // namespace troupe
