#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace troupe {

/// A repository on the hub, at a branch, a tag, a ref such as refs/pr/3, or a commit.
struct HubName {
  std::string repository;
  std::string revision = "main";
};

/// Reads OWNER/NAME or NAME, with @REVISION or without. A revision's slashes may be written %2F.
std::optional<HubName> parse_hub_name(std::string_view text);

inline bool is_hub_name(std::string_view text) {
  return parse_hub_name(text).has_value();
}

/// Whether `revision` is a whole hash, whose files can never change.
bool is_commit(std::string_view revision);

/// Whether a name, commit or ETag from outside may become one part of a path.
bool is_plain_name(std::string_view name);

}  // namespace troupe
