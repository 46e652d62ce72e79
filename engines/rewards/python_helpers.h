#pragma once

#include <filesystem>
#include <span>
#include <string_view>

namespace troupe {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

/// The files of python/, which the build puts into the program.
std::span<const EmbeddedFile> python_helpers();

/// Those files in a temporary folder of their own, for as long as this lives.
class PythonHelperFolder {
 public:
  PythonHelperFolder();
  ~PythonHelperFolder();
  PythonHelperFolder(const PythonHelperFolder&) = delete;
  PythonHelperFolder& operator=(const PythonHelperFolder&) = delete;

  /// Empty if no temporary folder can be written, which harms only a script that imports a helper.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace troupe
