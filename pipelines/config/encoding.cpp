#include "pipelines/config/encoding.h"

#include "engines/text/unicode/utf16.h"
#include "engines/text/unicode/utf8.h"
#include "pipelines/config/yaml.h"

namespace troupe {

std::string decode_text(std::string_view bytes) {
  if (bytes.size() > (1U << 20U)) throw YamlError(1, "is over 1 MiB, which no config is; check the path");
  const std::optional<std::string> utf8 = as_utf8(std::string(bytes));
  if (!utf8) throw YamlError(1, "is damaged UTF-16; save the file as UTF-8");
  std::string text;
  int line = 1;
  for (std::string_view rest = *utf8; !rest.empty();) {
    const Utf8Character character = first_character(rest);
    rest.remove_prefix(character.size);
    if (!character.valid || character.code == 0) throw YamlError(line, "is not UTF-8 text; save the file as UTF-8");
    if (character.code == '\r' && rest.starts_with('\n')) continue;
    append_utf8(text, character.code == '\r' ? U'\n' : character.code);
    if (text.back() == '\n') ++line;
  }
  return text;
}

}  // namespace troupe
