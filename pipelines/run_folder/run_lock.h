#pragma once

#include <filesystem>
#include <string>

namespace troupe {

inline constexpr const char* run_lock_file = "troupe.lock";

/// Keeps other runs out of a folder. The system releases it if its holder dies, and programs that the holder starts do
/// not inherit it.
class RunLock {
 public:
  /// Throws InputError that names the holder, or std::system_error.
  explicit RunLock(const std::filesystem::path& folder);
  ~RunLock();
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

  /// Puts this process's name in place of a dead holder's. Until then, a file that was there is left as it was.
  void sign();

 private:
  bool try_lock();

  std::filesystem::path path_;
  int descriptor_ = -1;
  bool signed_ = false;
};

/// As in "process 12 on n1". Empty unless a run is in `folder`, or was killed there.
std::string run_lock_holder(const std::filesystem::path& folder);

}  // namespace troupe
