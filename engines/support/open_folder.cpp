#include "engines/support/open_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>
#include <system_error>

namespace troupe {
namespace {

struct OpenFolders {
  std::mutex mutex;
  std::set<const OpenFolder*> all;
};

OpenFolders& open_folders() {
  static OpenFolders folders;
  return folders;
}

}  // namespace

OpenFolder::OpenFolder(const std::filesystem::path& path)
    : name_(std::filesystem::absolute(path)),
      descriptor_(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC),
                  (path.string() + ": cannot be opened").c_str()) {
  path_ = "/proc/self/fd/" + std::to_string(descriptor_.get());
  const std::scoped_lock lock(open_folders().mutex);
  open_folders().all.insert(this);
}

OpenFolder::~OpenFolder() {
  const std::scoped_lock lock(open_folders().mutex);
  open_folders().all.erase(this);
}

std::filesystem::path OpenFolder::location() const {
  std::error_code ignored;
  return std::filesystem::equivalent(name_, path_, ignored) ? name_ : std::filesystem::read_symlink(path_, ignored);
}

std::string with_real_paths(std::string text) {
  const std::scoped_lock lock(open_folders().mutex);
  for (const OpenFolder* folder : open_folders().all) {
    const std::string& link = folder->path().native();
    for (std::size_t at = text.find(link); at != std::string::npos; at = text.find(link, at + 1)) {
      const char next = text[at + link.size()];
      if (next < '0' || next > '9') text.replace(at, link.size(), folder->location().native());
    }
  }
  return text;
}

}  // namespace troupe
