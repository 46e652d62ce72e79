#include "engines/text/utf16.h"

#include <string_view>

#include "engines/text/utf8.h"

namespace troupe {
namespace {

std::optional<std::string> from_utf16(std::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) return std::nullopt;
  const auto take_unit = [&]() -> char32_t {
    const char32_t first = static_cast<unsigned char>(bytes[0]);
    const char32_t second = static_cast<unsigned char>(bytes[1]);
    bytes.remove_prefix(2);
    return big_endian ? (first << 8U) | second : (second << 8U) | first;
  };
  std::string text;
  while (!bytes.empty()) {
    char32_t code = take_unit();
    if (code >= 0xD800 && code <= 0xDFFF) {
      const char32_t low = bytes.empty() ? 0 : take_unit();
      if (code > 0xDBFF || low < 0xDC00 || low > 0xDFFF) return std::nullopt;
      code = 0x10000 + ((code - 0xD800) << 10U) + (low - 0xDC00);
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

bool is_utf16(std::string_view start) {
  if (start.size() < 2) return false;
  return start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") || start[0] == '\0' || start[1] == '\0';
}

std::optional<std::string> as_utf8(std::string bytes) {
  const bool big_endian = bytes.starts_with("\xfe\xff") || bytes.starts_with('\0');
  std::optional<std::string> text = is_utf16(bytes) ? from_utf16(bytes, big_endian) : std::move(bytes);
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; text && text->starts_with(mark)) text->erase(0, mark.size());
  return text;
}

}  // namespace troupe
