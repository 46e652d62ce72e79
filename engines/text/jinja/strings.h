#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Python's string operations, on UTF-8.
namespace troupe::jinja {

/// Without `characters`, these strip white space.
std::string_view strip_left(std::string_view text, std::optional<std::string_view> characters = {});
std::string_view strip_right(std::string_view text, std::optional<std::string_view> characters = {});
std::string_view strip(std::string_view text, std::optional<std::string_view> characters = {});

/// Without a `separator`, these split at runs of white space. A negative `limit` means none.
std::vector<std::string_view> split(std::string_view text, std::optional<std::string_view> separator,
                                    std::int64_t limit);
std::vector<std::string_view> split_from_right(std::string_view text, std::optional<std::string_view> separator,
                                               std::int64_t limit);
std::vector<std::string_view> split_lines(std::string_view text);

std::string replace(std::string_view text, std::string_view old, std::string_view fresh, std::int64_t limit = -1);

std::string upper(std::string_view text);
std::string lower(std::string_view text);
std::string capitalize(std::string_view text);
/// Capitalizes each run of letters.
std::string title(std::string_view text);

std::string escape_html(std::string_view text);

}  // namespace troupe::jinja
