#include "engines/data/data_files.h"

#include <glob.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <string_view>

#include "engines/data/built_in_tasks.h"
#include "engines/data/json_rows.h"
#include "engines/data/key_names.h"
#include "engines/data/parquet_rows.h"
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
    {"ARROW1", "is an Arrow file; save it as Parquet"},
    {"\xff\xff\xff\xff", "is an Arrow file; save it with the dataset's to_parquet"},
    {"\x28\xb5\x2f\xfd", "is compressed with zstd; decompress it, or use gzip"},
    {"\xfd\x37zXZ", "is compressed with xz; decompress it, or use gzip"},
    {"BZh9", "is compressed with bzip2; decompress it, or use gzip"},
    {"PK\x03\x04", "is a zip archive or a workbook; unpack it, or save the sheet as CSV UTF-8"},
    {"\xd0\xcf\x11\xe0", "is an Excel workbook; save the sheet as CSV UTF-8"},
    {"version https://git-lfs", "is only a Git LFS pointer; run `git lfs pull`"},
});

std::vector<std::string> expand(const std::string& pattern) {
  std::error_code ignored;
  if (std::filesystem::is_directory(pattern, ignored)) {
    throw InputError(pattern + ": is a folder; name a file, or several as in " + pattern + "/*.parquet");
  }
  if (pattern.find_first_of("*?[") == std::string::npos || std::filesystem::exists(pattern, ignored)) return {pattern};
  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&::globfree)> release(&found, &::globfree);
  ::glob(pattern.c_str(), GLOB_MARK | GLOB_NOSORT, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::erase_if(paths, [](const std::string& path) { return path.ends_with('/'); });
  if (paths.empty()) throw InputError(pattern + ": matches no file; check the folder and the pattern");
  std::ranges::sort(paths);
  return paths;
}

bool has_extension(std::string_view name, std::string_view extension) {
  const std::string plain = plain_name(name);
  return plain.ends_with(extension) || plain.ends_with(std::string(extension) + ".gz");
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
      for (const std::string& path : expand(part)) files.push_back({.name = path, .path = path});
    }
  }
  return files;
}

void read_data_file(const DataFile& file, const DataSettings& settings, const RowVisitor& visit) {
  if (file.name.starts_with(built_in_prefix)) {
    read_built_in_task(file.name, settings, visit);
    return;
  }
  TextStream text(file_source(file.path));
  constexpr std::size_t sample_bytes = 4096;
  const std::string_view start = text.ahead(sample_bytes);
  for (const auto& [magic, complaint] : other_formats) {
    if (start.starts_with(magic)) throw InputError(std::string(complaint));
  }
  const std::string_view content = unpadded(start);
  const bool named_json = has_extension(file.name, "json") || has_extension(file.name, "jsonl");
  const bool named_table = has_extension(file.name, ".csv") || has_extension(file.name, ".tsv");
  if (start.starts_with("PAR1") || (has_extension(file.name, ".parquet") && !content.starts_with('{'))) {
    read_parquet_rows(file.path, visit);
  } else if (named_json || content.starts_with('{') || (content.starts_with('[') && !named_table)) {
    read_json_rows(text, visit);
  } else {
    read_table_rows(text, has_extension(file.name, ".tsv") ? '\t' : ',', settings, visit);
  }
}

}  // namespace troupe
