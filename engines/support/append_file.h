#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace troupe {

/// A file that grows by whole pieces, unbuffered, so that a reader can follow it. Calls throw std::system_error.
class AppendFile {
 public:
  /// Keeps what the file holds, or creates it with no more than `permissions`.
  explicit AppendFile(std::filesystem::path path, std::filesystem::perms permissions = std::filesystem::perms{0666});
  ~AppendFile();
  AppendFile(const AppendFile&) = delete;
  AppendFile& operator=(const AppendFile&) = delete;

  /// If it throws, it has taken back any part of `piece` that was written.
  void append(std::string_view piece);

  void cut_to(std::int64_t size);

  /// May be called while another thread appends.
  void sync() const;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  [[noreturn]] void fail(int reason, const char* problem) const;

  std::filesystem::path path_;
  int descriptor_;
  std::int64_t size_ = 0;
};

}  // namespace troupe
