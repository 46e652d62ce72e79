#pragma once

#include <string_view>

namespace troupe {

inline constexpr std::string_view ascii_whitespace = " \t\r\n\f\v";

inline std::string_view trimmed_right(std::string_view text) {
  return text.substr(0, text.find_last_not_of(ascii_whitespace) + 1);
}

inline std::string_view trimmed(std::string_view text) {
  text = trimmed_right(text);
  return text.empty() ? text : text.substr(text.find_first_not_of(ascii_whitespace));
}

}  // namespace troupe
