#include "engines/hub/file_lock.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "engines/support/pause.h"

namespace troupe {
namespace {

constexpr mode_t group_writable = 0664;
constexpr std::chrono::milliseconds poll_interval{50};
constexpr int polls_before_notice = 40;

/// Returns the locked descriptor, or -1 if another process has the lock. Always succeeds on a file system without
/// locks.
int try_lock(const std::filesystem::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, group_writable);
  if (descriptor < 0) throw std::system_error(errno, std::generic_category(), path.string());
  const bool busy = ::flock(descriptor, LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || errno == EINTR);
  if (!busy) return descriptor;
  ::close(descriptor);
  return -1;
}

}  // namespace

FileLock::FileLock(const std::filesystem::path& path) {
  std::filesystem::create_directories(path.parent_path());
  // Opened anew each time, since some holders delete the file as they release it.
  for (int polls = 0; (descriptor_ = try_lock(path)) < 0; ++polls) {
    if (polls == polls_before_notice) spdlog::info("waiting for another download, which holds {}", path.string());
    pause_for(poll_interval);
  }
}

FileLock::~FileLock() {
  ::close(descriptor_);
}

}  // namespace troupe
