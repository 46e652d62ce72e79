#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engines/scripts/scripts.h"

namespace troupe {

/// A command that runs its scripts as they were kept. Python is given them by PythonArchive. Any other script that has
/// changed is run from a hidden copy beside it, where it still finds its neighbours.
class KeptCommand {
 public:
  /// Throws InputError if a copy cannot be written.
  KeptCommand(std::vector<std::string> command, const std::filesystem::path& folder, const Scripts& scripts);
  ~KeptCommand() { remove_copies(); }
  KeptCommand(const KeptCommand&) = delete;
  KeptCommand& operator=(const KeptCommand&) = delete;

  [[nodiscard]] const std::vector<std::string>& words() const { return words_; }

  /// Once the program has opened them.
  void remove_copies();

 private:
  std::vector<std::string> words_;
  std::vector<std::filesystem::path> copies_;
};

/// Throws InputError if the folder or the program is missing, or a Python or shell script that is its first argument
/// and was not kept.
void check_command_files(const std::vector<std::string>& command, const std::filesystem::path& folder,
                         const Scripts& scripts);

}  // namespace troupe
