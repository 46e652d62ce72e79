#include "engines/hub/partial_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace troupe {
namespace {
constexpr mode_t as_umask_allows = 0666;
}  // namespace

PartialFile::PartialFile(std::filesystem::path path)
    : path_(std::move(path)),
      size_(std::filesystem::exists(path_) ? std::filesystem::file_size(path_) : 0),
      descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, as_umask_allows)) {
  require(descriptor_ >= 0);
}

PartialFile::~PartialFile() {
  ::close(descriptor_);
}

void PartialFile::write(std::uint64_t position, std::string_view bytes) {
  if (position != size_) require(::ftruncate(descriptor_, static_cast<off_t>(position)) == 0);
  size_ = position;
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(size_));
    require(written > 0);
    size_ += static_cast<std::uint64_t>(written);
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

void PartialFile::sync() const {
  require(::fsync(descriptor_) == 0);
}

void PartialFile::require(bool succeeded) const {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), path_.string());
}

}  // namespace troupe
