#pragma once

#include <string_view>

namespace troupe {

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view whitespace = " \t\r\n\f\v";
  text = text.substr(0, text.find_last_not_of(whitespace) + 1);
  return text.empty() ? text : text.substr(text.find_first_not_of(whitespace));
}

}  // namespace troupe
