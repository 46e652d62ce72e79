#include "engines/support/durable.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

namespace troupe {

namespace fs = std::filesystem;

void sync_to_disk(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // Some file systems cannot sync a folder.
  const bool synced = descriptor >= 0 && (::fsync(descriptor) == 0 || errno == EINVAL);
  const int reason = errno;
  if (descriptor >= 0) ::close(descriptor);
  if (!synced) throw std::system_error(reason, std::generic_category(), path.string() + ": cannot be written");
}

void replace_folder(const fs::path& draft, const fs::path& path) {
  recover_parked(path);
  if (!fs::exists(path)) {
    fs::rename(draft, path);
  } else if (::renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, path.c_str(), RENAME_EXCHANGE) != 0) {
    fs::rename(path, parked_path(path));
    fs::rename(draft, path);
    fs::rename(parked_path(path), draft);
  }
  sync_to_disk(fs::absolute(path).parent_path());
  std::error_code ignored;
  fs::remove_all(draft, ignored);
}

fs::path unused_path(const fs::path& path) {
  fs::path unused = path;
  for (int copy = 2; fs::exists(fs::symlink_status(unused)); ++copy)
    unused = path.string() + "." + std::to_string(copy);
  return unused;
}

fs::path parked_path(const fs::path& path) {
  return path.parent_path() / (parked_prefix + path.filename().string());
}

void recover_parked(const fs::path& path) {
  const fs::path parked = parked_path(path);
  if (!fs::exists(parked)) return;
  if (fs::exists(path)) {
    fs::remove_all(parked);
  } else {
    fs::rename(parked, path);
  }
}

}  // namespace troupe
