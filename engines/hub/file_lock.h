#pragma once

#include <filesystem>

namespace troupe {

/// An exclusive flock(2), which is what huggingface_hub takes. The system releases it if its holder dies.
class FileLock {
 public:
  /// Waits for any other holder. Throws Interrupted or std::system_error.
  explicit FileLock(const std::filesystem::path& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  int descriptor_ = -1;
};

}  // namespace troupe
