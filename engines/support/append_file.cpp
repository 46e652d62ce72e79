#include "engines/support/append_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace troupe {

AppendFile::AppendFile(std::filesystem::path path, std::filesystem::perms permissions)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, static_cast<mode_t>(permissions))) {
  if (descriptor_ < 0) fail(errno, "cannot be created");
  size_ = ::lseek(descriptor_, 0, SEEK_END);
}

AppendFile::~AppendFile() {
  ::close(descriptor_);
}

void AppendFile::append(std::string_view piece) {
  for (std::string_view rest = piece; !rest.empty();) {
    const ssize_t written = ::write(descriptor_, rest.data(), rest.size());
    if (written >= 0) {
      rest.remove_prefix(static_cast<std::size_t>(written));
    } else if (const int reason = errno; reason != EINTR) {
      fail(reason, ::ftruncate(descriptor_, size_) == 0 ? "cannot be written" : "is cut short");
    }
  }
  size_ += static_cast<std::int64_t>(piece.size());
}

void AppendFile::cut_to(std::int64_t size) {
  if (size == size_) return;
  if (::ftruncate(descriptor_, size) != 0) fail(errno, "cannot be shortened");
  size_ = size;
}

void AppendFile::sync() const {
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail(errno, "cannot be written");
}

void AppendFile::fail(int reason, const char* problem) const {
  throw std::system_error(reason, std::generic_category(), path_.string() + ": " + problem);
}

}  // namespace troupe
