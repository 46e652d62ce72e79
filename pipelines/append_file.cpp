#include "pipelines/append_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace troupe {

AppendFile::AppendFile(std::filesystem::path path)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), path_.string() + ": cannot be created");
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
      const bool whole = ::ftruncate(descriptor_, size_) == 0;
      throw std::system_error(reason, std::generic_category(),
                              path_.string() + (whole ? ": cannot be written" : ": is cut short"));
    }
  }
  size_ += static_cast<std::int64_t>(piece.size());
}

}  // namespace troupe
