#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace troupe {

/// A download in progress. Writes are not buffered, so whatever arrived survives the process.
/// Calls throw std::system_error.
class PartialFile {
 public:
  /// Keeps what is already at `path`.
  explicit PartialFile(std::filesystem::path path);
  ~PartialFile();
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;

  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Discards any existing bytes from `position` on.
  void write(std::uint64_t position, std::string_view bytes);

  void sync() const;

 private:
  void require(bool succeeded) const;

  std::filesystem::path path_;
  std::uint64_t size_;
  int descriptor_;
};

}  // namespace troupe
