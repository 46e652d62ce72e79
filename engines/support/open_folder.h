#pragma once

#include <filesystem>
#include <string>

#include "engines/support/descriptor.h"

namespace troupe {

/// A handle to a folder that follows it when it is moved, even if another folder takes its name.
class OpenFolder {
 public:
  /// Throws std::system_error.
  explicit OpenFolder(const std::filesystem::path& path);
  ~OpenFolder();
  OpenFolder(const OpenFolder&) = delete;
  OpenFolder& operator=(const OpenFolder&) = delete;

  /// A path to the folder that is valid only in this process, and only while this object lives.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Where the folder is now, by the name that it was opened with if that still leads there.
  [[nodiscard]] std::filesystem::path location() const;

 private:
  std::filesystem::path name_;
  Descriptor descriptor_;
  std::filesystem::path path_;
};

/// Replaces each OpenFolder's `path` in `text` with its `location`, for a user to read.
std::string with_real_paths(std::string text);

}  // namespace troupe
