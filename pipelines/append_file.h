#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace troupe {

/// A new file that grows by whole pieces, unbuffered, so that a reader can follow it.
class AppendFile {
 public:
  /// Throws std::system_error, also if the file exists: of two processes that create it, one fails.
  explicit AppendFile(std::filesystem::path path);
  ~AppendFile();
  AppendFile(const AppendFile&) = delete;
  AppendFile& operator=(const AppendFile&) = delete;

  /// Throws std::system_error, having taken back any part of `piece` that was written.
  void append(std::string_view piece);

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::int64_t size_ = 0;
};

}  // namespace troupe
