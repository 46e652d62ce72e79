#include "actors/cluster/shipped_files.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "engines/hub/file_lock.h"
#include "engines/support/error.h"
#include "engines/support/files.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

std::optional<ShippedFile> describe(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return ShippedFile{.path = fs::absolute(path).lexically_normal(),
                     .size = status.st_size,
                     .modified = (status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec,
                     .executable = (status.st_mode & S_IXUSR) != 0};
}

/// A script is run from its text, so an edit since the launch does not matter.
bool is_here(const ShippedFile& file) {
  return file.text ? describe(file.path).has_value() : describe(file.path) == file;
}

fs::path cache_folder() {
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", "troupe"}, {"HOME", ".cache/troupe"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return fs::path(value) / below / "shipped";
  }
  throw std::runtime_error("there is nowhere to keep the controller's files; set XDG_CACHE_HOME in cluster.env");
}

void fetch_file(const ShippedFile& file, const fs::path& copy,
                const std::function<std::string(const FileRequest&)>& fetch) {
  fs::create_directories(copy.parent_path());
  if (file.text) {
    write_file(copy, *file.text);
    return;
  }
  spdlog::info("fetching {} ({} bytes) from the controller", file.path, file.size);
  write_file(copy, [&](std::ostream& out) {
    for (std::int64_t offset = 0; offset < file.size && out;) {
      const std::string piece = fetch({.path = file.path, .offset = offset});
      offset += std::ssize(piece);
      if (piece.empty() || offset > file.size) throw std::runtime_error(file.path + " has changed since the run began");
      out << piece;
    }
  });
}

}  // namespace

std::vector<ShippedFile> describe_files(const std::vector<fs::path>& paths, const Scripts& scripts) {
  std::vector<ShippedFile> files;
  for (const fs::path& path : paths) {
    std::optional<ShippedFile> file = describe(path);
    if (const auto script = scripts.find(path); script != scripts.end()) {
      file = ShippedFile{.path = path, .executable = file && file->executable, .text = script->second};
    }
    if (!file) throw InputError(path.string() + ": is not a file, so it cannot be sent to the workers");
    files.push_back(*file);
  }
  return files;
}

Scripts shipped_scripts(const std::vector<ShippedFile>& files) {
  Scripts scripts;
  for (const ShippedFile& file : files) {
    if (file.text) scripts.emplace(file.path, *file.text);
  }
  return scripts;
}

std::string read_piece(const ShippedFile& file, std::int64_t offset) {
  if (describe(file.path) != file) throw std::runtime_error(file.path + " has changed since the run began");
  std::ifstream stream(file.path, std::ios::binary);
  if (!stream.seekg(offset)) throw std::runtime_error("the controller cannot read " + file.path);
  std::string piece(file_piece_bytes, '\0');
  piece.resize(static_cast<std::size_t>(stream.read(piece.data(), file_piece_bytes).gcount()));
  return piece;
}

std::optional<fs::path> mirror_files(const std::vector<ShippedFile>& files,
                                     const std::function<std::string(const FileRequest&)>& fetch) {
  if (std::ranges::all_of(files, is_here)) return std::nullopt;

  std::string listing;
  for (const ShippedFile& file : files) {
    listing += fmt::format("{}\n{}\n{}\n{}", file.path, file.size, file.modified, file.text.value_or(""));
  }
  fs::path mirror = cache_folder() / fmt::format("{:016x}", std::hash<std::string>()(listing));
  fs::create_directories(mirror);
  fs::permissions(mirror, fs::perms::owner_all);
  const FileLock lock(mirror.string() + ".lock");
  for (const ShippedFile& file : files) {
    const fs::path copy = mirror / fs::path(file.path).relative_path();
    if (!fs::exists(copy)) fetch_file(file, copy, fetch);
    if (file.executable) fs::permissions(copy, fs::perms::owner_exec, fs::perm_options::add);
  }
  return mirror;
}

}  // namespace troupe
