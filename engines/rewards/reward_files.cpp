#include "engines/rewards/reward_files.h"

#include <set>
#include <utility>

#include "engines/hub/hub_cache.h"
#include "engines/hub/model_source.h"
#include "engines/scripts/programs.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Files = std::set<fs::path>;

void add_tree(const fs::path& path, Files& files) {
  if (!fs::is_directory(path)) {
    files.insert(path);
    return;
  }
  for (auto entry = fs::recursive_directory_iterator(path); entry != fs::recursive_directory_iterator(); ++entry) {
    const std::string name = entry->path().filename();
    if (name == "__pycache__" || name == ".git") {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file()) {
      files.insert(entry->path());
    }
  }
}

/// A compiled program, like an interpreter, is not copied to other hosts unless `files` names it.
void add_command(const RewardSettings& settings, Files& files) {
  for (const std::string& word : settings.command) {
    const fs::path path = (fs::path(settings.folder) / word).lexically_normal();
    const bool is_program = &word == &settings.command.front();
    if (is_file(path) && (!is_program || (word.find('/') != std::string::npos && names_interpreter(path))))
      files.insert(path);
  }
  for (const std::string& named : settings.files) add_tree(named, files);
  for (const auto& [path, text] : settings.scripts) files.insert(path);
}

void add_model(const RewardSettings& settings, Files& files) {
  const ModelSource source = open_model(settings.path, WeightAccess::download);
  const fs::path folder = source.weight_files.at(0).parent_path();
  files.insert(source.weight_files.begin(), source.weight_files.end());
  for (const auto& [name, content] : files_to_save(source)) files.insert(folder / name);
  if (const fs::path index = folder / "model.safetensors.index.json"; is_file(index)) files.insert(index);
}

void add_files(const RewardSettings& settings, Files& files) {
  for (const RewardSettings& part : settings.parts) add_files(part, files);
  if (settings.kind == "command") add_command(settings, files);
  if (settings.kind == "model") add_model(settings, files);
}

/// The copy of `path`, or `path` itself if there is none.
fs::path mirrored(const fs::path& path, const fs::path& mirror) {
  const fs::path copy = mirror / path.lexically_normal().relative_path();
  std::error_code ignored;
  return fs::exists(copy, ignored) ? copy : path;
}

void relocate_command(RewardSettings& settings, const fs::path& mirror) {
  const fs::path folder = mirror / fs::path(settings.folder).relative_path();
  fs::create_directories(folder);
  for (std::string& word : settings.command) {
    const fs::path path = fs::path(settings.folder) / word;
    const fs::path copy = mirrored(path, mirror);
    if (word.starts_with('/')) {
      if (is_file(copy)) word = copy;
    } else if (&word == &settings.command.front() && word.find('/') != std::string::npos) {
      word = copy.lexically_normal();
    }
  }
  for (std::string& named : settings.files) named = mirrored(named, mirror);
  Scripts copies;
  for (const auto& [path, text] : settings.scripts) copies.emplace(mirrored(path, mirror), text);
  settings.scripts = std::move(copies);
  settings.folder = folder;
}

/// A hub model arrives as the controller's cache holds it: models--OWNER--NAME/snapshots/COMMIT.
fs::path relocated_model(const std::string& path, const fs::path& mirror) {
  if (path.starts_with('/')) return mirrored(path, mirror);
  const std::string cached = cache_folder_name(path.substr(0, path.find('@')));
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(mirror)) {
    if (entry.path().parent_path().parent_path().filename() == cached) return entry.path();
  }
  return path;
}

}  // namespace

std::vector<fs::path> reward_files(const RewardSettings& settings) {
  Files files;
  add_files(settings, files);
  return {files.begin(), files.end()};
}

void keep_scripts(RewardSettings& settings) {
  for (RewardSettings& part : settings.parts) keep_scripts(part);
  if (settings.kind != "command") return;
  Files files;
  for (const std::string& named : settings.files) add_tree(named, files);
  settings.scripts = read_scripts(settings.command, settings.folder, {files.begin(), files.end()});
}

Scripts scripts_of(const RewardSettings& settings) {
  Scripts scripts = settings.scripts;
  for (const RewardSettings& part : settings.parts) scripts.merge(scripts_of(part));
  return scripts;
}

void give_scripts(RewardSettings& settings, const Scripts& scripts) {
  for (RewardSettings& part : settings.parts) give_scripts(part, scripts);
  if (settings.kind == "command") settings.scripts = scripts;
}

void relocate_reward(RewardSettings& settings, const fs::path& mirror) {
  for (RewardSettings& part : settings.parts) relocate_reward(part, mirror);
  if (settings.kind == "command") relocate_command(settings, mirror);
  if (settings.kind == "model") settings.path = relocated_model(settings.path, mirror);
}

}  // namespace troupe
