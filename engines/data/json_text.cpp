#include "engines/data/json_text.h"

#include <nlohmann/json.hpp>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "engines/data/key_names.h"
#include "engines/data/raw_row.h"
#include "engines/support/error.h"
#include "engines/support/json_outline.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

/// Suggests a fix from the text at byte `at`, where parsing stopped.
const char* remedy_at(std::string_view json, std::size_t at) {
  const std::string_view culprit = json.substr(at);
  const std::string_view before = json.substr(0, at);
  const std::size_t unicode_escape = before.rfind("\\u");
  if (!culprit.empty() &&
      (before.ends_with('\\') || (unicode_escape != std::string_view::npos && at - unicode_escape <= 5))) {
    return "write each backslash twice";
  }
  if (culprit.starts_with('\'') || culprit.starts_with("\xe2\x80")) return "JSON needs plain double quotes";
  if (culprit.starts_with('/') || culprit.starts_with('#')) return "JSON has no comments";
  if (culprit.starts_with("```")) return "remove the Markdown fence";
  const bool closes = culprit.starts_with('}') || culprit.starts_with(']');
  if (culprit.starts_with(',') || (closes && unpadded(before).ends_with(','))) return "look for a stray comma";
  return "write one whole object for each row";
}

std::string explain(const Json::parse_error& error, std::string_view json) {
  // nlohmann::json's message starts with its own error code and line number, and ends by quoting all that it read.
  std::string_view reason = error.what();
  reason = reason.substr(0, reason.find("; last read"));
  const std::size_t dash = reason.find(" - ");
  reason.remove_prefix(dash != std::string_view::npos ? dash + 3 : reason.find(' ') + 1);
  return fmt::format("broken JSON at byte {} ({}); {}", error.byte, reason,
                     remedy_at(json, std::min(error.byte - 1, json.size())));
}

bool is_no_word(std::string_view /*word*/) {
  return false;
}

bool is_number_word(std::string_view word) {
  return word[0] == '-' || (word[0] >= '0' && word[0] <= '9');
}

bool is_long_integer(std::string_view word) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc::result_out_of_range && end == word.data() + word.size();
}

/// Rewrites each bare word: Python's non-finite numbers become null, and those that `quotes` picks become strings.
std::string respelt(std::string_view json, bool (*quotes)(std::string_view)) {
  std::string result;
  for (std::size_t at = 0, end = 0; at < json.size(); at = end) {
    end = json[at] == '"' ? skip_json_string(json, at)
                          : std::max(std::min(json.find_first_of("\"{}[]:, \t\r\n", at), json.size()), at + 1);
    const std::string_view word = json.substr(at, end - at);
    if (word == "NaN" || word == "Infinity" || word == "-Infinity") {
      result += "null";
    } else if (quotes(word)) {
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
    if (value.is_discarded()) value = Json::parse(respelt(json, is_no_word));
    if (value.is_object() && value.size() < outline.outer_keys) throw InputError("a key is given twice; keep one");
    return value;
  } catch (const Json::parse_error& error) {
    throw InputError(explain(error, json));
  } catch (const Json::out_of_range&) {
    throw InputError("a number is too large for JSON; put it in quotes");
  }
}

Json parse_json_as_spelt(std::string_view json) {
  return parse_json(respelt(json, is_number_word));
}

Json parse_json_with_long_integers(std::string_view json) {
  return parse_json(respelt(json, is_long_integer));
}

}  // namespace troupe
