#include "engines/scripts/kept_command.h"

#include <fmt/format.h>

#include <fstream>
#include <random>
#include <utility>

#include "engines/scripts/programs.h"
#include "engines/support/error.h"
#include "engines/support/files.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

fs::path path_of_word(const std::string& word, const fs::path& folder) {
  return ((folder.empty() ? fs::current_path() : fs::absolute(folder)) / word).lexically_normal();
}

/// The snapshot of the script that `command[index]` names, or null. A program without a slash is found by PATH.
const Scripts::value_type* kept_script(const std::vector<std::string>& command, std::size_t index,
                                       const fs::path& folder, const Scripts& scripts) {
  if (index >= command.size() || (index == 0 && command[0].find('/') == std::string::npos)) return nullptr;
  const auto found = scripts.find(path_of_word(command[index], folder));
  return found == scripts.end() ? nullptr : &*found;
}

}  // namespace

KeptCommand::KeptCommand(std::vector<std::string> command, const fs::path& folder, const Scripts& scripts)
    : words_(std::move(command)) {
  for (std::size_t i = 0; i < words_.size(); ++i) {
    const Scripts::value_type* script = kept_script(words_, i, folder, scripts);
    if (script == nullptr) continue;
    const fs::path path = script->first;
    const std::string& text = script->second;
    const bool exists = is_file(path);
    if (is_python(path, text) ? exists || i > 0 : exists && read_file(path) == text) continue;
    const fs::path copy =
        path.parent_path() / fmt::format(".troupe-{:08x}-{}", std::random_device()(), path.filename().string());
    copies_.push_back(copy);
    std::ofstream out(copy, std::ios::binary);
    std::error_code error;
    fs::permissions(copy, fs::perms::owner_all, error);
    if (error || !(out << text).flush()) {
      remove_copies();
      throw InputError(path.string() + " has changed since the launch, and its old text cannot be written beside it");
    }
    words_[i] = copy;
  }
}

void KeptCommand::remove_copies() {
  std::error_code ignored;
  for (const fs::path& copy : std::exchange(copies_, {})) fs::remove(copy, ignored);
}

void check_command_files(const std::vector<std::string>& command, const fs::path& folder, const Scripts& scripts) {
  if (kept_script(command, 0, folder, scripts) == nullptr) find_program(command, folder);
  if (command.size() < 2 || command[1].starts_with('-') || kept_script(command, 1, folder, scripts) != nullptr) return;
  if (command[1].ends_with(".py") || command[1].ends_with(".sh")) require_file(command[1], folder);
}

}  // namespace troupe
