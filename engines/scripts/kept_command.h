#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engines/scripts/scripts.h"

namespace troupe {

/// A command that runs the snapshots of its scripts that were taken at launch. Python gets them from PythonArchive. Any
/// other script that has changed since is run from a hidden copy in the same folder, so relative paths still work.
class KeptCommand {
 public:
  /// Throws InputError if a copy cannot be written.
  KeptCommand(std::vector<std::string> command, const std::filesystem::path& folder, const Scripts& scripts);
  ~KeptCommand() { remove_copies(); }
  KeptCommand(const KeptCommand&) = delete;
  KeptCommand& operator=(const KeptCommand&) = delete;

  [[nodiscard]] const std::vector<std::string>& words() const { return words_; }

  /// Call once the program has opened the copies.
  void remove_copies();

 private:
  std::vector<std::string> words_;
  std::vector<std::filesystem::path> copies_;
};

/// Throws InputError if the folder or the program is missing, or if the first argument is a Python or shell script that
/// is neither on disk nor in `scripts`.
void check_command_files(const std::vector<std::string>& command, const std::filesystem::path& folder,
                         const Scripts& scripts);

}  // namespace troupe
