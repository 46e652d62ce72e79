#include "engines/data/row_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "engines/support/error.h"

namespace troupe {
namespace {

/// /tmp is often held in memory, and /var/tmp is not.
std::string temporary_folder() {
  if (const char* chosen = std::getenv("TMPDIR"); chosen != nullptr && *chosen != '\0') return chosen;
  return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

[[noreturn]] void fail_to_write() {
  const std::string reason = std::generic_category().message(errno);
  throw InputError("the checked rows cannot be kept in " + temporary_folder() + " (" + reason +
                   "); make room, or set TMPDIR to another folder");
}

}  // namespace

RowStore::~RowStore() {
  if (file_ >= 0) ::close(file_);
}

void RowStore::add(std::size_t number, std::string_view json) {
  if (recent_.size() + json.size() > memory_bytes_) spill();
  recent_ += json;
  entries_.push_back({.end = spilled_ + recent_.size(), .number = number});
}

void RowStore::spill() {
  if (file_ < 0) {
    std::string path = temporary_folder() + "/troupe-rows-XXXXXX";
    file_ = ::mkostemp(path.data(), O_CLOEXEC);
    if (file_ < 0) fail_to_write();
    ::unlink(path.c_str());
  }
  for (std::string_view rest = recent_; !rest.empty();) {
    const ssize_t written = ::write(file_, rest.data(), rest.size());
    if (written < 0 && errno != EINTR) fail_to_write();
    if (written > 0) rest.remove_prefix(static_cast<std::size_t>(written));
  }
  spilled_ += recent_.size();
  recent_.clear();
}

std::string RowStore::json(std::size_t index) const {
  const std::uint64_t end = entries_.at(index).end;
  const std::uint64_t begin = index == 0 ? 0 : entries_[index - 1].end;
  if (begin >= spilled_) return recent_.substr(begin - spilled_, end - begin);
  std::string text(end - begin, '\0');
  for (std::size_t done = 0; done < text.size();) {
    const ssize_t size = ::pread(file_, &text[done], text.size() - done, static_cast<off_t>(begin + done));
    if (size < 0 && errno == EINTR) continue;
    if (size <= 0) throw std::system_error(size < 0 ? errno : EIO, std::generic_category(), "reading a checked row");
    done += static_cast<std::size_t>(size);
  }
  return text;
}

}  // namespace troupe
