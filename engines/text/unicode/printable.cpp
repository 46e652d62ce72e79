#include "engines/text/unicode/printable.h"

#include <fmt/format.h>

#include <cstdint>

#include "engines/support/open_folder.h"
#include "engines/support/secrets.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

bool steers_terminal(char32_t code) {
  const bool control = (code < 0x20 && code != '\n' && code != '\t') || (code >= 0x7f && code < 0xa0);
  const bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  const bool breaks_line = code == 0x2028 || code == 0x2029;
  return control || reorders || breaks_line;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    if (text.front() >= ' ' && text.front() <= '~') {
      result += text.front();
      text.remove_prefix(1);
      continue;
    }
    const Utf8Character character = first_character(text);
    if (steers_terminal(character.code)) {
      result += fmt::format("\\u{:04x}", static_cast<std::uint32_t>(character.code));
    } else {
      append_utf8(result, character.code);
    }
    text.remove_prefix(character.size);
  }
  return result;
}

std::string loggable(std::string_view message) {
  std::string result;
  for (const char letter : printable(mask_secrets(with_real_paths(std::string(message))))) {
    if (result.ends_with('\n') && letter != ' ' && letter != '\n') result += "  ";
    result += letter;
  }
  return result;
}

}  // namespace troupe
