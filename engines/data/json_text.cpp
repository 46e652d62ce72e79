#include "engines/data/json_text.h"

#include <nlohmann/json.hpp>
#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "engines/data/raw_row.h"
#include "engines/support/error.h"
#include "engines/text/json_outline.h"
#include "engines/text/utf8.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

std::string explain(const Json::parse_error& error, std::string_view json) {
  // The library's text starts with its own code and line count, and ends by quoting all that it read.
  std::string_view reason = error.what();
  reason = reason.substr(0, reason.find("; last read"));
  const std::size_t dash = reason.find(" - ");
  reason.remove_prefix(dash != std::string_view::npos ? dash + 3 : reason.find(' ') + 1);
  const auto mentions = [&](std::string_view part) { return reason.find(part) != std::string_view::npos; };
  const std::string_view culprit = json.substr(std::min(error.byte - 1, json.size()));
  const char* remedy = "write one whole object for each row";
  if (mentions("backslash") || mentions("\\u'")) remedy = "write each backslash twice";
  if (culprit.starts_with('\'') || culprit.starts_with("\xe2\x80")) remedy = "JSON needs plain double quotes";
  if (culprit.starts_with('/') || culprit.starts_with('#')) remedy = "JSON has no comments";
  if (culprit.starts_with("```")) remedy = "remove the Markdown fence";
  if (culprit == "," || mentions("unexpected '}'") || mentions("unexpected ']'")) remedy = "look for a stray comma";
  return fmt::format("broken JSON at byte {} ({}); {}", error.byte, reason, remedy);
}

/// Rewrites each bare word: a number, a literal, or one of Python's non-finite numbers.
std::string respelt(std::string_view json, bool quote_numbers) {
  std::string result;
  for (std::size_t at = 0, end = 0; at < json.size(); at = end) {
    end = json[at] == '"' ? skip_json_string(json, at)
                          : std::max(std::min(json.find_first_of("\"{}[]:, \t\r\n", at), json.size()), at + 1);
    const std::string_view word = json.substr(at, end - at);
    if (word == "NaN" || word == "Infinity" || word == "-Infinity") {
      result += "null";
    } else if (quote_numbers && (word[0] == '-' || (word[0] >= '0' && word[0] <= '9'))) {
      append_json_string(result, word);
    } else {
      result += word;
    }
  }
  return result;
}

}  // namespace

void append_json_string(std::string& json, std::string_view text) {
  json += '"';
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') json += '\\';
    if (static_cast<unsigned char>(byte) < ' ') {
      json += byte == '\n' ? "\\n" : fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      json += byte;
    }
  }
  json += '"';
}

Json parse_json(std::string_view json) {
  if (!is_valid_utf8(json)) throw InputError("not UTF-8; save the file as UTF-8");
  const JsonOutline outline = outline_json(json);
  if (outline.depth > max_row_nesting) {
    throw InputError(fmt::format("nested more than {} levels deep; flatten it", max_row_nesting));
  }
  if (outline.keys > max_row_keys)
    throw InputError(fmt::format("more than {} keys in one row; split it", max_row_keys));
  try {
    Json value = Json::parse(json, nullptr, /*allow_exceptions=*/false);
    if (value.is_discarded()) value = Json::parse(respelt(json, false));
    if (value.is_object() && value.size() < outline.outer_keys) throw InputError("a key is given twice; keep one");
    return value;
  } catch (const Json::parse_error& error) {
    throw InputError(explain(error, json));
  } catch (const Json::out_of_range&) {
    throw InputError("a number is too large for JSON; put it in quotes");
  }
}

Json parse_json_as_spelt(std::string_view json) {
  return parse_json(respelt(json, true));
}

}  // namespace troupe
