#include "pipelines/config/yaml_escapes.h"

#include <fmt/format.h>

#include <algorithm>

#include "engines/text/unicode/regex.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

/// A noncharacter, which Unicode sets aside for a program's own use.
constexpr std::string_view pair_mark = "\ufdd0";

/// The number of empty lines before the closing quote, if `source` starts with a quoted text.
std::size_t final_empty_lines(std::string_view source) {
  const auto skip = [&](std::size_t count) { source.remove_prefix(std::min(count, source.size())); };
  while (source.starts_with('&') || source.starts_with('!')) {
    skip(source.find_first_not_of(" \n", source.find_first_of(" \n")));
  }
  if (!source.starts_with('\'') && !source.starts_with('"')) return 0;
  const char quote = source.front();
  std::size_t breaks = 0;
  for (skip(1); !source.empty(); skip(1)) {
    const bool escape = source.starts_with(quote == '"' ? "\\" : "''");
    if (!escape && source.front() == quote) break;
    if (source.front() != ' ' && source.front() != '\t') breaks = source.front() == '\n' ? breaks + 1 : 0;
    if (escape) skip(1);
  }
  return breaks > 0 ? breaks - 1 : 0;
}

}  // namespace

// Only the parser knows whether a pair is in double quotes. So each is followed by a note of its own digits, which
// restores it wherever backslashes turn out to be plain text.
std::string with_pairs_joined(std::string_view document) {
  static const Regex pair(R"(\\u((?i)d[89ab][0-9a-f]{2})\\u((?i)d[c-f][0-9a-f]{2}))");
  if (document.find("\\u") == std::string_view::npos) return std::string(document);
  return pair.replace(document, [](const RegexMatch& match) {
    const auto bits = [&](int group) { return std::stoul(std::string(*match.groups[group]), nullptr, 16) & 0x3FFU; };
    return fmt::format("\\U{:08X}{}{}{}", 0x10000 + (bits(1) << 10U) + bits(2), pair_mark, *match.groups[1],
                       *match.groups[2]);
  });
}

std::string mended_scalar(std::string_view scalar, std::string_view source) {
  std::string text;
  while (!scalar.empty()) {
    const Utf8Character character = first_character(scalar);
    append_utf8(text, character.valid ? character.code : static_cast<unsigned char>(scalar.front()));
    scalar.remove_prefix(character.size);
  }
  const std::size_t kept = text.size() - (text.find_last_not_of('\n') + 1);
  if (kept > 0 || text.empty()) text.append(std::max(final_empty_lines(source), kept) - kept, '\n');
  if (text.find(pair_mark) == std::string::npos) return text;
  static const Regex note(R"((\\U[0-9A-F]{8})?\x{fdd0}([[:xdigit:]]{4})([[:xdigit:]]{4}))");
  return note.replace(text, [](const RegexMatch& match) {
    return match.groups[1] ? fmt::format("\\u{}\\u{}", *match.groups[2], *match.groups[3]) : std::string();
  });
}

}  // namespace troupe
