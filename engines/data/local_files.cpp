#include "engines/data/local_files.h"

#include <fnmatch.h>
#include <nlohmann/json.hpp>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <span>
#include <system_error>

#include "engines/support/error.h"
#include "engines/support/files.h"
#include "engines/support/interrupt.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

/// state.json lists the rows' files in order. Other Arrow files beside them are caches of later work.
std::vector<std::string> saved_dataset_files(const fs::path& folder) try {
  const auto state = nlohmann::json::parse(read_file(folder / "state.json"));
  std::vector<std::string> paths;
  for (const auto& file : state.at("_data_files")) paths.push_back(folder / file.at("filename").get<std::string>());
  return paths;
} catch (const nlohmann::json::exception&) {
  throw InputError(folder.string() + ": its state.json does not list a dataset's files; call save_to_disk again");
}

std::vector<std::string> files_of_folder(const fs::path& folder) {
  if (fs::exists(folder / "state.json")) return saved_dataset_files(folder);
  std::set<std::string> splits;
  std::set<std::string> patterns;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory() && fs::exists(entry.path() / "state.json")) splits.insert(entry.path());
    const std::string extension = entry.path().extension();
    for (const char* known : {".jsonl", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".gz"}) {
      if (extension == known) patterns.insert(folder / ("*" + extension));
    }
  }
  std::string choices;
  for (const std::string& choice : splits.empty() ? patterns : splits)
    choices += (choices.empty() ? "" : " or ") + choice;
  if (!splits.empty())
    throw InputError(fmt::format("{}: holds a dataset's splits; name one: {}", folder.string(), choices));
  throw InputError(fmt::format("{}: is a folder; name a file, or several as in {}", folder.string(),
                               choices.empty() ? (folder / "**/*.jsonl").string() : choices));
}

/// `**` stands for any number of folders. `a/**` is short for `a/**/*`, and `a/**.csv` for `a/**/*.csv`.
std::vector<std::string> pattern_parts(const std::string& pattern) {
  std::vector<std::string> parts;
  for (const fs::path& part : fs::path(pattern).relative_path()) {
    const std::string name = part;
    if (name.find("**", 1) != std::string::npos) {
      throw InputError(pattern + ": has ** inside a name; write * for part of a name, and /**/ for any folders");
    }
    if (name.starts_with("**")) parts.emplace_back("**");
    if (name != "**") parts.push_back(name.substr(name.starts_with("**") ? 1 : 0));
  }
  if (parts.back() == "**") parts.emplace_back("*");
  return parts;
}

/// Walks a pattern's parts from `folder` down. `above` holds the folders that `**` is inside, so that links cannot
/// loop.
void add_matches(const fs::path& folder, std::span<const std::string> parts, std::set<fs::path> above,
                 std::set<std::string>& found) {
  throw_if_interrupted();
  std::error_code ignored;
  if (parts.empty()) {
    if (!fs::is_directory(folder, ignored) && fs::exists(fs::symlink_status(folder, ignored))) found.insert(folder);
    return;
  }
  if (parts.front().find_first_of("*?[\\") == std::string::npos) {
    add_matches(folder / parts.front(), parts.subspan(1), std::move(above), found);
    return;
  }
  const fs::path place = folder.empty() ? "." : folder;
  const bool descends = parts.front() == "**";
  if (!fs::is_directory(place, ignored) || (descends && !above.insert(fs::canonical(place)).second)) return;
  if (descends) add_matches(folder, parts.subspan(1), {}, found);
  for (const fs::directory_entry& entry : fs::directory_iterator(place)) {
    const std::string name = entry.path().filename();
    if (::fnmatch(parts.front().c_str(), name.c_str(), FNM_PERIOD) != 0) continue;
    add_matches(folder / name, parts.subspan(descends ? 0 : 1), above, found);
  }
}

}  // namespace

std::vector<std::string> local_files(const std::string& path) try {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return files_of_folder(path);
  if (path.find_first_of("*?[") == std::string::npos || fs::exists(path, ignored)) return {path};
  std::set<std::string> found;
  add_matches(path.starts_with('/') ? "/" : "", pattern_parts(path), {}, found);
  if (found.empty()) throw InputError(path + ": matches no file; check the folder and the pattern");
  return {found.begin(), found.end()};
} catch (const fs::filesystem_error& error) {
  throw InputError(fmt::format("{}: cannot be read: {}", error.path1().string(), error.code().message()));
}

}  // namespace troupe
