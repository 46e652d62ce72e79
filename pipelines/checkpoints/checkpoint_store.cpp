#include "pipelines/checkpoints/checkpoint_store.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <tuple>

#include "engines/support/durable.h"
#include "engines/support/files.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view step_prefix = "step-";
constexpr const char* draft_prefix = ".draft-";
constexpr const char* damaged_prefix = "damaged-";
constexpr std::size_t longest_name = 200;

struct StoredCheckpoint {
  std::int64_t step = 0;
  bool named = false;
  fs::path folder;
};

std::string folder_name(std::int64_t step, const std::string& name) {
  std::string text = fmt::format("{}{:06}{}", step_prefix, step, name.empty() ? "" : "-");
  for (const unsigned char letter : name.substr(0, longest_name)) {
    const bool safe = letter > 127 || std::isalnum(letter) != 0 || letter == '-' || letter == '.';
    text += safe ? static_cast<char>(letter) : '_';
  }
  return text;
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  if (!fs::exists(folder)) return names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
  return names;
}

/// Strips the prefix that a folder has while it is being replaced.
std::string unparked(const std::string& name) {
  return name.starts_with(parked_prefix) ? name.substr(std::string_view(parked_prefix).size()) : name;
}

/// The newest comes first.
std::vector<StoredCheckpoint> list_checkpoints(const fs::path& store) {
  std::vector<StoredCheckpoint> entries;
  for (const std::string& found : names_in(store)) {
    const std::string name = unparked(found);
    if (!name.starts_with(step_prefix) || !fs::is_directory(store / found)) continue;
    if (name != found && fs::exists(store / name)) continue;
    std::int64_t step = 0;
    const auto [rest, error] = std::from_chars(name.c_str() + step_prefix.size(), name.c_str() + name.size(), step);
    if (error != std::errc() || (*rest != '\0' && *rest != '-')) continue;
    entries.push_back({.step = step, .named = *rest == '-', .folder = store / found});
  }
  std::ranges::sort(entries, [](const StoredCheckpoint& left, const StoredCheckpoint& right) {
    return std::tie(right.step, left.named, left.folder) < std::tie(left.step, right.named, right.folder);
  });
  return entries;
}

void rescue_users_files(const fs::path& checkpoint) try {
  const Manifest manifest = read_manifest(checkpoint);
  std::vector<fs::path> foreign;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(checkpoint)) {
    const fs::path name = entry.path().lexically_relative(checkpoint);
    const bool is_folder = entry.is_directory() && !entry.is_symlink();
    if (!is_folder && name != manifest_file && !manifest.files.contains(name)) foreign.push_back(name);
  }
  if (foreign.empty()) return;
  const fs::path aside = unused_path(checkpoint.parent_path() / ("left-in-" + checkpoint.filename().string()));
  for (const fs::path& name : foreign) {
    fs::create_directories((aside / name).parent_path());
    fs::rename(checkpoint / name, aside / name);
  }
} catch (const DamagedCheckpoint&) {
  return;
}

}  // namespace

std::vector<std::pair<fs::path, std::int64_t>> CheckpointStore::list() const {
  std::vector<std::pair<fs::path, std::int64_t>> all;
  for (const StoredCheckpoint& entry : list_checkpoints(path_)) all.emplace_back(entry.folder, entry.step);
  return all;
}

bool CheckpointStore::empty() const {
  return list_checkpoints(path_).empty();
}

CheckpointSearch CheckpointStore::search() const {
  CheckpointSearch search;
  for (const StoredCheckpoint& entry : list_checkpoints(path_)) {
    try {
      Manifest manifest = verify_checkpoint(entry.folder);
      if (manifest.step != entry.step) {
        throw DamagedCheckpoint(fmt::format("{} is of step {}", manifest_file, manifest.step));
      }
      search.newest = {.folder = entry.folder, .manifest = std::move(manifest)};
      return search;
    } catch (const DamagedCheckpoint& damage) {
      search.passed_over.push_back({.folder = entry.folder, .problem = damage.what()});
    }
  }
  if (search.passed_over.empty()) return search;
  std::string report = "every checkpoint is damaged; restore one from a copy, or start again with another run.dir";
  for (const auto& [folder, problem] : search.passed_over) report += "\n  " + folder.string() + ": " + problem;
  throw std::runtime_error(report);
}

void CheckpointStore::tidy(CheckpointSearch& search) const {
  remove_drafts();
  for (const CheckpointSearch::Damage& damage : search.passed_over) {
    const fs::path aside = unused_path(path_ / (damaged_prefix + unparked(damage.folder.filename())));
    fs::remove_all(parked_path(damage.folder));
    fs::rename(damage.folder, aside);
  }
  for (const std::string& name : names_in(path_)) {
    if (name != unparked(name)) recover_parked(path_ / unparked(name));
  }
  if (search.newest) search.newest->folder = path_ / unparked(search.newest->folder.filename());
}

fs::path CheckpointStore::add(std::int64_t step, const std::string& name,
                              const std::function<void(const fs::path&)>& fill) const {
  fs::path folder = path_ / folder_name(step, name);
  const fs::path draft = path_ / (draft_prefix + folder_name(step, name));
  fs::create_directories(path_);
  sync_to_disk(fs::absolute(path_).parent_path());
  remove_drafts();
  try {
    fs::create_directory(draft);
    fill(draft);
    rescue_users_files(folder);
    replace_folder(draft, folder);
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
    throw;
  }
  return folder;
}

void CheckpointStore::rotate(std::int64_t keep, const std::vector<fs::path>& spared) const {
  for (const StoredCheckpoint& entry : list_checkpoints(path_)) {
    if (entry.named || keep-- > 0) continue;
    if (std::ranges::any_of(spared, [&](const fs::path& path) { return is_inside(path, entry.folder); })) continue;
    rescue_users_files(entry.folder);
    // Renamed first, so that a kill leaves a draft and not a damaged checkpoint.
    fs::rename(entry.folder, path_ / (draft_prefix + entry.folder.filename().string() + ".spent"));
  }
  remove_drafts();
}

void CheckpointStore::remove_drafts() const {
  // NFS keeps a folder while one of its files is open, so a later call may have to finish the job.
  std::error_code ignored;
  for (const std::string& name : names_in(path_)) {
    if (name.starts_with(draft_prefix)) fs::remove_all(path_ / name, ignored);
  }
}

}  // namespace troupe
