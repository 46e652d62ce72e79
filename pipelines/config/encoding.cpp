#include "pipelines/config/encoding.h"

#include "engines/text/utf8.h"
#include "pipelines/config/yaml.h"

namespace troupe {
namespace {

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first * 256U + second : second * 256U + first;
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xfc00U) == 0xd800U && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000U + ((code & 0x3ffU) << 10U) + (unit(at) & 0x3ffU);
    }
    append_utf8(text, code);
  }
  return text;
}

std::string to_utf8(std::string_view bytes) {
  if (bytes.size() < 2) return std::string(bytes);
  if (bytes.starts_with("\xff\xfe") || bytes[1] == '\0') return from_utf16(bytes, false);
  if (bytes.starts_with("\xfe\xff") || bytes[0] == '\0') return from_utf16(bytes, true);
  return std::string(bytes);
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  const std::string utf8 = to_utf8(bytes);
  std::string text;
  int line = 1;
  for (std::string_view rest = utf8; !rest.empty();) {
    const Utf8Character character = first_character(rest);
    rest.remove_prefix(character.size);
    if (!character.valid || character.code == 0) throw YamlError(line, "is not UTF-8 text; save the file as UTF-8");
    const bool byte_order_mark = character.code == 0xfeff && text.empty();
    if (byte_order_mark || (character.code == '\r' && rest.starts_with('\n'))) continue;
    append_utf8(text, character.code == '\r' ? U'\n' : character.code);
    if (text.back() == '\n') ++line;
  }
  return text;
}

}  // namespace troupe
