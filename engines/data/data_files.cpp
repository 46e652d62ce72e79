#include "engines/data/data_files.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "engines/data/arrow_rows.h"
#include "engines/data/built_in_tasks.h"
#include "engines/data/json_rows.h"
#include "engines/data/key_names.h"
#include "engines/data/local_files.h"
#include "engines/data/table_rows.h"
#include "engines/hub/hub_dataset.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

struct OtherFormat {
  std::string_view magic;
  std::string_view complaint;
};

constexpr auto other_formats = std::to_array<OtherFormat>({
    {"PAR1", "is Parquet; end its name with .parquet"},
    {"ARROW1", "is an Arrow file; end its name with .arrow"},
    {"\xff\xff\xff\xff", "is an Arrow file; end its name with .arrow"},
    {"\x28\xb5\x2f\xfd", "is compressed with zstd; decompress it, or use gzip"},
    {"\xfd\x37zXZ", "is compressed with xz; decompress it, or use gzip"},
    {"BZh9", "is compressed with bzip2; decompress it, or use gzip"},
    {"PK\x03\x04", "is a zip archive or a workbook; unpack it, or save the sheet as CSV UTF-8"},
    {"\xd0\xcf\x11\xe0", "is an Excel workbook; save the sheet as CSV UTF-8"},
});

enum class FileFormat : std::uint8_t { json, csv, tsv, parquet, arrow };

/// Without a known extension, as with a pipe, the format is detected from the start of the file.
FileFormat format_of(std::string_view name, std::string_view start) {
  constexpr auto extensions = std::to_array<std::pair<std::string_view, FileFormat>>({{".jsonl", FileFormat::json},
                                                                                      {".ndjson", FileFormat::json},
                                                                                      {".json", FileFormat::json},
                                                                                      {".csv", FileFormat::csv},
                                                                                      {".tsv", FileFormat::tsv},
                                                                                      {".parquet", FileFormat::parquet},
                                                                                      {".arrow", FileFormat::arrow},
                                                                                      {".feather", FileFormat::arrow}});
  const std::string plain = plain_name(name);
  for (const auto& [extension, format] : extensions) {
    if (plain.ends_with(extension) || plain.ends_with(std::string(extension) + ".gz")) return format;
  }
  if (start.starts_with("PAR1")) return FileFormat::parquet;
  return unpadded(start).starts_with('{') || unpadded(start).starts_with('[') ? FileFormat::json : FileFormat::csv;
}

}  // namespace

std::vector<DataFile> list_data_files(const DataSource& source) {
  std::vector<DataFile> files;
  for (const std::string& part : source) {
    if (part.starts_with(built_in_prefix)) {
      files.push_back({.name = part});
    } else if (part.starts_with(hub_dataset_prefix)) {
      for (const auto& [address, path] : fetch_hub_dataset(part, hub_settings_from_environment())) {
        files.push_back({.name = address, .path = path});
      }
    } else if (part.find("://") != std::string::npos) {
      throw InputError(part + ": only hf://datasets/ addresses are read; download it and name the file");
    } else {
      for (const std::string& path : local_files(part)) files.push_back({.name = path, .path = path});
    }
  }
  return files;
}

std::string read_data_file(const DataFile& file, const DataSettings& settings, const RowVisitor& visit) {
  if (file.name.starts_with(built_in_prefix)) {
    read_built_in_task(file.name, settings, visit);
    return "";
  }
  TextStream text(file_source(file.path));
  constexpr std::size_t sample_bytes = 4096;
  const std::string_view start = text.ahead(sample_bytes);
  if (start.starts_with("version https://git-lfs")) throw InputError("is only a Git LFS pointer; run `git lfs pull`");
  const FileFormat format = format_of(file.name, start);
  if (format == FileFormat::parquet) {
    read_parquet_rows(file.path, visit);
    return "Parquet";
  }
  if (format == FileFormat::arrow) {
    read_arrow_rows(file.path, visit);
    return "Arrow";
  }
  for (const auto& [magic, complaint] : other_formats) {
    if (start.starts_with(magic)) throw InputError(std::string(complaint));
  }
  if (start.find('\0') != std::string_view::npos) {
    throw InputError("is not text, or is UTF-16 without a byte-order mark; save it as UTF-8");
  }
  if (format == FileFormat::json) return read_json_rows(text, visit);
  return read_table_rows(text, format == FileFormat::tsv ? '\t' : ',', settings, visit);
}

}  // namespace troupe
