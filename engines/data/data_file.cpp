#include "engines/data/data_file.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "engines/support/error.h"
#include "engines/support/files.h"
#include "engines/text/utf16.h"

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
  std::string bytes = read_file(path);
  refuse_other_formats(path, bytes);

  std::optional<std::string> text = as_utf8(std::move(bytes));
  if (!text) throw InputError(path + ": is damaged UTF-16; " + std::string(use_utf8));
  if (text->find('\n') == std::string::npos) std::ranges::replace(*text, '\r', '\n');  // Classic Mac line ends.
  refuse_whole_file_json(path, *text);
  return std::move(*text);
}

}  // namespace troupe
