#include "engines/rewards/reward_files.h"

#include <set>
#include <system_error>

#include "engines/hub/model_source.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

/// An argument may be any text, such as one too long for a file's name.
bool is_file(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable);
}

fs::path resolved(const std::string& folder, const std::string& name) {
  return fs::absolute(fs::path(folder) / name).lexically_normal();
}

fs::path mirrored(const fs::path& mirror, const fs::path& path) {
  return mirror / path.relative_path();
}

bool is_own_program(const std::string& name, const std::string& folder) {
  const fs::path program = resolved(folder, name);
  return name.find('/') != std::string::npos && is_file(program) && !fs::is_symlink(program) &&
         *program.lexically_relative(resolved(folder, ".")).begin() != "..";
}

void add_folder(const fs::path& folder, std::set<fs::path>& found) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (entry.is_regular_file()) {
      found.insert(entry.path());
    } else if (entry.is_directory() && !entry.is_symlink() && name != "__pycache__" && !name.starts_with('.')) {
      add_folder(entry.path(), found);
    }
  }
}

bool has_local_model(const RewardSettings& settings) {
  return settings.kind == "model" && fs::path(settings.path).is_absolute();
}

void add_files(const RewardSettings& settings, std::set<fs::path>& found) {
  for (const RewardSettings& part : settings.parts) add_files(part, found);
  for (const fs::path& file : command_files(settings.command, settings.folder, settings.files)) found.insert(file);
  if (!has_local_model(settings)) return;
  const ModelSource model = open_model(settings.path, WeightAccess::if_present);
  for (const auto& [name, text] : model.files) found.insert(resolved(settings.path, name));
  for (const fs::path& file : model.weight_files) found.insert(file.lexically_normal());
  if (const fs::path index = resolved(settings.path, "model.safetensors.index.json"); is_file(index)) {
    found.insert(index);
  }
}

}  // namespace

std::vector<fs::path> command_files(const std::vector<std::string>& command, const std::string& folder,
                                    const std::vector<std::string>& files) {
  std::set<fs::path> found;
  for (std::size_t i = 0; i < command.size(); ++i) {
    const fs::path file = resolved(folder, command[i]);
    if (i == 0 ? is_own_program(command[i], folder) : is_file(file)) found.insert(file);
  }
  for (const std::string& name : files) {
    const fs::path path = resolved(folder, name);
    if (fs::is_directory(path)) {
      add_folder(path, found);
    } else {
      found.insert(path);
    }
  }
  return {found.begin(), found.end()};
}

void relocate_command(std::vector<std::string>& command, std::string& folder, std::vector<std::string>& files,
                      const fs::path& mirror) {
  for (std::size_t i = 0; i < command.size(); ++i) {
    const fs::path original = resolved(folder, command[i]);
    const fs::path copy = mirrored(mirror, original);
    if (is_file(copy)) {
      if (command[i].starts_with('/')) command[i] = copy;
    } else if (i == 0 && command[i].find('/') != std::string::npos) {
      command[i] = original;  // It did not travel, so it must be installed at the same place.
    }
  }
  for (std::string& name : files) name = mirrored(mirror, resolved(folder, name));
  if (command.empty()) return;
  folder = mirrored(mirror, folder.empty() ? fs::current_path() : fs::path(folder));
  fs::create_directories(folder);
}

std::vector<fs::path> reward_files(const RewardSettings& settings) {
  std::set<fs::path> found;
  add_files(settings, found);
  return {found.begin(), found.end()};
}

void relocate_reward(RewardSettings& settings, const fs::path& mirror) {
  for (RewardSettings& part : settings.parts) relocate_reward(part, mirror);
  relocate_command(settings.command, settings.folder, settings.files, mirror);
  if (has_local_model(settings)) settings.path = mirrored(mirror, fs::path(settings.path).lexically_normal());
}

}  // namespace troupe
