#include "engines/text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>

#include "engines/support/error.h"
#include "engines/text/jinja/value.h"
#include "engines/text/unicode/utf8.h"

namespace troupe::jinja {
namespace {

using Pieces = std::vector<std::string_view>;
using OptionalText = std::optional<std::string_view>;

bool is_space(char32_t code) {
  return is_white_space(code) || (code >= 0x1C && code <= 0x1F);
}

bool is_stripped(std::string_view character, OptionalText characters) {
  return characters ? characters->find(character) != std::string_view::npos : is_space(first_character(character).code);
}

utf8proc_category_t category(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

bool is_cased(char32_t code) {
  const utf8proc_category_t kind = category(code);
  return kind == UTF8PROC_CATEGORY_LU || kind == UTF8PROC_CATEGORY_LL || kind == UTF8PROC_CATEGORY_LT;
}

void add_piece(Pieces& pieces, std::string_view piece) {
  check_size(pieces.size() * sizeof(Value));
  pieces.push_back(piece);
}

Pieces split_at_spaces(std::string_view text, std::int64_t limit) {
  Pieces pieces;
  for (text = strip_left(text); !text.empty(); text = strip_left(text.substr(pieces.back().size()))) {
    std::size_t size = limit-- == 0 ? text.size() : 0;
    while (size < text.size() && !is_space(first_character(text.substr(size)).code)) {
      size += first_character(text.substr(size)).size;
    }
    add_piece(pieces, text.substr(0, size));
  }
  return pieces;
}

std::string reversed(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t size = last_character(text).size;
    result += text.substr(text.size() - size);
    text.remove_suffix(size);
  }
  return result;
}

}  // namespace

std::string_view strip_left(std::string_view text, OptionalText characters) {
  while (!text.empty()) {
    const std::size_t size = first_character(text).size;
    if (!is_stripped(text.substr(0, size), characters)) break;
    text.remove_prefix(size);
  }
  return text;
}

std::string_view strip_right(std::string_view text, OptionalText characters) {
  while (!text.empty()) {
    const std::size_t size = last_character(text).size;
    if (!is_stripped(text.substr(text.size() - size), characters)) break;
    text.remove_suffix(size);
  }
  return text;
}

std::string_view strip(std::string_view text, OptionalText characters) {
  return strip_right(strip_left(text, characters), characters);
}

Pieces split(std::string_view text, OptionalText separator, std::int64_t limit) {
  if (!separator) return split_at_spaces(text, limit);
  if (separator->empty()) throw InputError("cannot split at an empty separator");
  Pieces pieces;
  for (auto at = text.find(*separator); at != std::string_view::npos && limit-- != 0; at = text.find(*separator)) {
    add_piece(pieces, text.substr(0, at));
    text.remove_prefix(at + separator->size());
  }
  pieces.push_back(text);
  return pieces;
}

Pieces split_from_right(std::string_view text, OptionalText separator, std::int64_t limit) {
  const std::string mirror = reversed(text);
  const std::string mirror_separator = reversed(separator.value_or(""));
  Pieces pieces = split(mirror, separator ? OptionalText(mirror_separator) : std::nullopt, limit);
  for (std::string_view& piece : pieces) {
    const auto bytes_after = static_cast<std::size_t>(piece.data() - mirror.data());
    piece = text.substr(text.size() - bytes_after - piece.size(), piece.size());
  }
  std::ranges::reverse(pieces);
  return pieces;
}

Pieces split_lines(std::string_view text) {
  constexpr std::u32string_view line_ends = U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029";
  Pieces lines;
  for (std::size_t size = 0; size < text.size();) {
    const Utf8Character character = first_character(text.substr(size));
    if (line_ends.find(character.code) == std::u32string_view::npos) {
      size += character.size;
      continue;
    }
    add_piece(lines, text.substr(0, size));
    text.remove_prefix(size + (text.substr(size).starts_with("\r\n") ? 2 : character.size));
    size = 0;
  }
  if (!text.empty()) lines.push_back(text);
  return lines;
}

std::string replace(std::string_view text, std::string_view old, std::string_view fresh, std::int64_t limit) {
  std::string result;
  for (auto at = text.find(old); at != std::string_view::npos && limit-- != 0; at = text.find(old)) {
    result.append(text.substr(0, at)).append(fresh);
    check_size(result.size());
    text.remove_prefix(at + old.size());
    if (text.empty()) break;
    // An empty `old` matches between every two characters.
    const std::size_t step = old.empty() ? first_character(text).size : 0;
    result += text.substr(0, step);
    text.remove_prefix(step);
  }
  return result.append(text);
}

std::string upper(std::string_view text) {
  std::string result;
  for (; !text.empty(); text.remove_prefix(first_character(text).size)) {
    const char32_t code = first_character(text).code;
    // A letter such as ß becomes several capitals: those of its case folding.
    std::array<utf8proc_int32_t, 4> parts{};
    auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(), parts.size(),
                                         UTF8PROC_CASEFOLD, nullptr);
    if (count < 2 || category(code) == UTF8PROC_CATEGORY_LU) {
      parts[0] = static_cast<utf8proc_int32_t>(code);
      count = 1;
    }
    for (const utf8proc_int32_t part : std::span(parts).first(count)) append_utf8(result, utf8proc_toupper(part));
  }
  return result;
}

std::string lower(std::string_view text) {
  std::string result;
  for (bool after_letter = false; !text.empty();) {
    const Utf8Character character = first_character(text);
    text.remove_prefix(character.size);
    if (character.code == U'Σ' && after_letter && (text.empty() || !is_cased(first_character(text).code))) {
      result += "ς";
    } else if (character.code == U'İ') {
      result += "i\u0307";
    } else {
      append_utf8(result, utf8proc_tolower(static_cast<utf8proc_int32_t>(character.code)));
    }
    after_letter = is_cased(character.code);
  }
  return result;
}

std::string capitalize(std::string_view text) {
  if (text.empty()) return {};
  const Utf8Character initial = first_character(text);
  std::string result;
  append_utf8(result, utf8proc_totitle(static_cast<utf8proc_int32_t>(initial.code)));
  return result + lower(text.substr(initial.size));
}

std::string title(std::string_view text) {
  std::string result;
  std::size_t word_begin = 0;
  for (std::size_t position = 0; position < text.size();) {
    const Utf8Character character = first_character(text.substr(position));
    position += character.size;
    if (is_cased(character.code) && position < text.size()) continue;
    result += capitalize(text.substr(word_begin, position - word_begin));
    word_begin = position;
  }
  return result;
}

std::string escape_html(std::string_view text) {
  std::string result(text);
  for (const auto& [old, fresh] :
       {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
    result = replace(result, old, fresh);
  }
  return result;
}

}  // namespace troupe::jinja
