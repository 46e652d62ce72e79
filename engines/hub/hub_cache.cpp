#include "engines/hub/hub_cache.h"

#include <fstream>
#include <system_error>

#include "engines/hub/file_lock.h"
#include "engines/hub/http_client.h"
#include "engines/hub/hub_name.h"
#include "engines/support/files.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

}  // namespace

std::string cache_folder_name(std::string model, const std::string& kind) {
  if (const std::size_t slash = model.find('/'); slash != std::string::npos) model.replace(slash, 1, "--");
  return kind + "--" + model;
}

HubCache::HubCache(const HubSettings& settings, const std::string& model, const std::string& kind)
    : folder_(settings.cache / cache_folder_name(model, kind)),
      locks_(settings.cache / ".locks" / cache_folder_name(model, kind)),
      symlinks_(settings.symlinks) {}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  std::string commit;
  std::ifstream(folder_ / "refs" / revision) >> commit;
  return is_plain_name(commit) ? std::optional(commit) : std::nullopt;
}

void HubCache::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const FileLock lock(lock_file("refs"));
  const fs::path ref = folder_ / "refs" / revision;
  fs::create_directories(ref.parent_path());
  write_file(ref, commit);
}

std::optional<Listing> HubCache::listing(const std::string& revision) const {
  const fs::path file = folder_ / ".listings" / url_escaped(revision);
  return fs::exists(file) ? std::optional(Listing(read_file(file))) : std::nullopt;
}

void HubCache::save_listing(const std::string& revision, const Listing& listed) const try {
  if (const auto saved = listing(revision); saved && saved->commit == listed.commit) return;
  const FileLock lock(lock_file("listing"));
  fs::create_directories(folder_ / ".listings");
  write_file(folder_ / ".listings" / url_escaped(revision), listed.json());
} catch (const std::system_error& error) {
  // A cache that is shared and read-only still serves what it holds.
  if (error.code() != std::errc::read_only_file_system && error.code() != std::errc::permission_denied) throw;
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
  if (symlinks_) fs::create_symlink(blob(etag).lexically_relative(place.parent_path()), place, no_symlinks);
  if (!symlinks_ || no_symlinks) fs::rename(blob(etag), place);
}

bool HubCache::known_absent(const std::string& commit, const std::string& file) const {
  return fs::exists(folder_ / ".no_exist" / commit / file);
}

void HubCache::note_absent(const std::string& commit, const std::string& file) const {
  // The `.no_exist` marker only saves a request, so a read-only cache can do without it.
  std::error_code ignored;
  const fs::path path = folder_ / ".no_exist" / commit / file;
  fs::create_directories(path.parent_path(), ignored);
  const std::ofstream note(path);
}

}  // namespace troupe
