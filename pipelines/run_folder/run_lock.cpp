#include "pipelines/run_folder/run_lock.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <fstream>
#include <system_error>
#include <thread>

#include "engines/support/error.h"
#include "engines/support/host_name.h"
#include "pipelines/monitor/monitor_files.h"

namespace troupe {
namespace {

/// Someone who only looks whether a run is live holds the lock for an instant.
constexpr int attempts = 20;
constexpr std::chrono::milliseconds between_attempts{25};

bool is_at(int descriptor, const std::filesystem::path& path) {
  struct stat opened{};
  struct stat named{};
  return ::fstat(descriptor, &opened) == 0 && ::stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

bool seems_live(const std::filesystem::path& folder) {
  const std::optional<FoundAddress> found = read_address(folder);
  return found && !is_dead(*found);
}

}  // namespace

RunLock::RunLock(const std::filesystem::path& folder) : path_(folder / run_lock_file) {
  for (int attempt = 1; !try_lock(); ++attempt) {
    if (attempt == attempts) {
      const std::string holder = run_lock_holder(folder);
      throw InputError(fmt::format("run.dir: {} is in use by {}; stop that run, or choose another with run.dir=PATH",
                                   folder.string(), holder.empty() ? "another process" : holder));
    }
    std::this_thread::sleep_for(between_attempts);
  }
  if (::lseek(descriptor_, 0, SEEK_END) == 0) sign();
}

RunLock::~RunLock() {
  if (signed_) ::unlink(path_.c_str());
  ::close(descriptor_);
}

void RunLock::sign() {
  signed_ = true;
  const std::string name = fmt::format("process {} on {}\n", ::getpid(), host_name());
  // The lock holds without the name, which only improves a message.
  if (::pwrite(descriptor_, name.data(), name.size(), 0) < 0 || ::ftruncate(descriptor_, std::ssize(name)) != 0) return;
  ::fsync(descriptor_);
}

bool RunLock::try_lock() {
  descriptor_ = ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), path_.string() + ": cannot be created");
  const int refusal = ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
  // Where the file system has no locks, a live run shows by the address file that it keeps fresh.
  if (refusal != 0 && refusal != EWOULDBLOCK && !seems_live(path_.parent_path())) return true;
  // A holder removes the file as it leaves, and a lock on that file keeps nobody out.
  if (refusal == 0 && is_at(descriptor_, path_)) return true;
  ::close(descriptor_);
  return false;
}

std::string run_lock_holder(const std::filesystem::path& folder) {
  std::ifstream stream(folder / run_lock_file);
  std::string line;
  std::getline(stream, line);
  return line;
}

}  // namespace troupe
