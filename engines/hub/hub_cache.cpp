#include "engines/hub/hub_cache.h"

#include <algorithm>
#include <cctype>
#include <fstream>

#include "engines/hub/file_lock.h"
#include "engines/support/files.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string model, const std::string& kind) {
  if (const std::size_t slash = model.find('/'); slash != std::string::npos) model.replace(slash, 1, "--");
  return kind + "--" + model;
}

}  // namespace

HubCache::HubCache(const fs::path& root, const std::string& model, const std::string& kind)
    : folder_(root / folder_name(model, kind)), locks_(root / ".locks" / folder_name(model, kind)) {}

std::optional<std::string> HubCache::main_commit() const {
  std::string commit;
  std::ifstream(folder_ / "refs" / "main") >> commit;
  return is_plain_name(commit) ? std::optional(commit) : std::nullopt;
}

void HubCache::set_main_commit(const std::string& commit) const {
  if (main_commit() == commit) return;
  const FileLock lock(lock_file("main"));
  fs::create_directories(folder_ / "refs");
  write_file(folder_ / "refs" / "main", commit);
}

fs::path HubCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path HubCache::blob(const std::string& etag) const {
  return folder_ / "blobs" / etag;
}

fs::path HubCache::lock_file(const std::string& etag) const {
  return locks_ / (etag + ".lock");
}

void HubCache::link(const std::string& commit, const std::string& file, const std::string& etag) const {
  const fs::path place = snapshot(commit) / file;
  if (fs::exists(place)) return;
  fs::create_directories(place.parent_path());
  fs::remove(place);  // A link whose blob was deleted.
  std::error_code no_symlinks;
  fs::create_symlink(blob(etag).lexically_relative(place.parent_path()), place, no_symlinks);
  if (no_symlinks) fs::rename(blob(etag), place);
}

bool HubCache::known_absent(const std::string& commit, const std::string& file) const {
  return fs::exists(folder_ / ".no_exist" / commit / file);
}

void HubCache::note_absent(const std::string& commit, const std::string& file) const {
  // The note only saves a request, so a read-only cache may go without it.
  std::error_code ignored;
  const fs::path path = folder_ / ".no_exist" / commit / file;
  fs::create_directories(path.parent_path(), ignored);
  const std::ofstream note(path);
}

bool is_plain_name(std::string_view name) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !name.empty() && name.front() != '.' && std::ranges::all_of(name, is_plain);
}

}  // namespace troupe
