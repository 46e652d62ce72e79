#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace troupe {

struct Utf8Character {
  char32_t code = 0;     ///< U+FFFD where the bytes are malformed.
  std::size_t size = 0;  ///< In bytes, at least 1.
  bool valid = false;
};

/// `text` must not be empty.
Utf8Character first_character(std::string_view text);
Utf8Character last_character(std::string_view text);

void append_utf8(std::string& text, char32_t code);

/// Unicode's White_Space property.
bool is_white_space(char32_t code);

bool is_valid_utf8(std::string_view text);

/// Puts U+FFFD for malformed bytes, as Python's `decode(errors="replace")` does.
std::string repair_utf8(std::string_view text);

/// `from` must not be empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// The number of code points in the repaired text: Python's `len`.
std::size_t count_characters(std::string_view text);

}  // namespace troupe
