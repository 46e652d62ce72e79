#pragma once

#include <filesystem>
#include <string>

#include "engines/support/descriptor.h"

namespace troupe {

/// A folder that stays the same one when it is moved, or when another takes its name.
class OpenFolder {
 public:
  /// Throws std::system_error.
  explicit OpenFolder(const std::filesystem::path& path);
  ~OpenFolder();
  OpenFolder(const OpenFolder&) = delete;
  OpenFolder& operator=(const OpenFolder&) = delete;

  /// Leads to the folder in this process only, and only while this lives.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Where the folder is now, by the name that it was opened with if that still leads there.
  [[nodiscard]] std::filesystem::path location() const;

 private:
  std::filesystem::path name_;
  Descriptor descriptor_;
  std::filesystem::path path_;
};

/// Spells the paths of open folders as their locations, for a user to read.
std::string with_real_paths(std::string text);

}  // namespace troupe
