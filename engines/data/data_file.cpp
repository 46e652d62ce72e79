#include "engines/data/data_file.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "engines/support/error.h"
#include "engines/support/files.h"
#include "engines/text/utf8.h"

namespace troupe {
namespace {

using namespace std::string_view_literals;

struct OtherFormat {
  std::string_view name;
  std::string_view extension;
  std::string_view magic;
  std::string_view remedy;
};

constexpr std::string_view decompress = "decompress it first";
constexpr std::string_view use_utf8 = "save it as UTF-8";
constexpr std::string_view convert = "convert it, say with pandas: to_json(FILE, orient='records', lines=True)";

constexpr std::array<OtherFormat, 9> other_formats{{
    {"Parquet", ".parquet", "PAR1", convert},
    {"Arrow", ".arrow", "ARROW1", convert},
    {"CSV", ".csv", "", convert},
    {"TSV", ".tsv", "", convert},
    {"compressed with gzip", ".gz", "\x1f\x8b", decompress},
    {"compressed with zstd", ".zst", "\x28\xb5\x2f\xfd", decompress},
    {"a zip archive", ".zip", "PK\x03\x04", decompress},
    {"UTF-32", "", "\xff\xfe\0\0"sv, use_utf8},
    {"UTF-32", "", "\0\0\xfe\xff"sv, use_utf8},
}};

[[noreturn]] void refuse(const std::string& path, std::string_view format, std::string_view remedy) {
  throw InputError(path + ": is " + std::string(format) + ", but only JSON Lines (one object a line) is read; " +
                   std::string(remedy));
}

/// Goes by the name too, so that a large file need not be read to be refused.
void refuse_other_formats(const std::string& path, std::string_view content) {
  for (const OtherFormat& format : other_formats) {
    const bool named = !format.extension.empty() && path.ends_with(format.extension);
    if (named || (!format.magic.empty() && content.starts_with(format.magic))) refuse(path, format.name, format.remedy);
  }
}

std::string from_utf16(const std::string& path, std::string_view bytes, bool big_endian) {
  const auto damaged = [&] { return InputError(path + ": is damaged UTF-16; " + std::string(use_utf8)); };
  const auto take_unit = [&]() -> char32_t {
    if (bytes.size() < 2) throw damaged();
    const char32_t first = static_cast<unsigned char>(bytes[0]);
    const char32_t second = static_cast<unsigned char>(bytes[1]);
    bytes.remove_prefix(2);
    return big_endian ? (first << 8U) | second : (second << 8U) | first;
  };
  std::string text;
  while (!bytes.empty()) {
    char32_t code = take_unit();
    if (code >= 0xD800 && code <= 0xDFFF) {
      const char32_t low = take_unit();
      if (code > 0xDBFF || low < 0xDC00 || low > 0xDFFF) throw damaged();
      code = 0x10000 + ((code - 0xD800) << 10U) + (low - 0xDC00);
    }
    append_utf8(text, code);
  }
  return text;
}

void refuse_whole_file_json(const std::string& path, std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  if (text.starts_with('[')) refuse(path, "a JSON array", "convert it, say with: jq -c '.[]'");
  if (text.starts_with("{\n") || text.starts_with("{\r\n")) {
    refuse(path, "JSON spread over several lines", "convert it, say with: jq -c .");
  }
}

}  // namespace

std::string read_json_lines_text(const std::string& path) {
  if (path.find("://") != std::string::npos) {
    refuse(path, path.starts_with("hf://") ? "a hub dataset (hf://)" : "an address", "download it and name the file");
  }
  refuse_other_formats(path, "");
  std::string text = read_file(path);
  refuse_other_formats(path, text);

  const bool big_endian = text.starts_with("\xfe\xff") || text.starts_with("\0{"sv);
  if (big_endian || text.starts_with("\xff\xfe") || text.starts_with("{\0"sv))
    text = from_utf16(path, text, big_endian);
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; text.starts_with(mark)) text.erase(0, mark.size());
  refuse_whole_file_json(path, text);
  return text;
}

}  // namespace troupe
