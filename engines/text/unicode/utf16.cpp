#include "engines/text/unicode/utf16.h"

#include <boost/locale/encoding_utf.hpp>

#include <string_view>

namespace troupe {

bool is_utf16(std::string_view start) {
  return start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff");
}

std::optional<std::string> as_utf8(std::string bytes) try {
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; bytes.starts_with(mark)) return bytes.substr(mark.size());
  if (!is_utf16(bytes)) return bytes;
  if (bytes.size() % 2 != 0) return std::nullopt;
  const std::size_t high = bytes.starts_with('\xfe') ? 0 : 1;
  const auto byte = [&](std::size_t index) { return static_cast<unsigned char>(bytes[index]); };
  std::u16string units;
  for (std::size_t at = 2; at < bytes.size(); at += 2) {
    units += static_cast<char16_t>((256 * byte(at + high)) + byte(at + 1 - high));
  }
  return boost::locale::conv::utf_to_utf<char>(units, boost::locale::conv::stop);
} catch (const boost::locale::conv::conversion_error&) {
  return std::nullopt;
}

}  // namespace troupe
