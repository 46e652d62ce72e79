#include "pipelines/run_folder.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "engines/support/error.h"
#include "pipelines/append_file.h"

namespace troupe {

namespace fs = std::filesystem;

fs::path existing_ancestor(fs::path path) {
  std::error_code ignored;
  path = fs::absolute(path);
  while (path.has_relative_path() && !fs::exists(fs::symlink_status(path, ignored))) path = path.parent_path();
  return path;
}

std::optional<std::string> run_folder_problem(const fs::path& path) {
  const std::string remedy = "; choose another with run.dir=PATH";
  const fs::path existing = existing_ancestor(path);
  std::error_code ignored;
  if (!fs::is_directory(existing, ignored)) return existing.string() + " exists and is not a folder" + remedy;
  if (existing == fs::absolute(path) && !fs::is_empty(existing, ignored)) {
    return path.string() + " already exists and is not empty, and a run is never overwritten" + remedy +
           ", or move it away";
  }
  if (::access(existing.c_str(), W_OK | X_OK) != 0) {
    return existing.string() + " cannot be written to (" + std::generic_category().message(errno) + ")" + remedy;
  }
  return std::nullopt;
}

RunFolder::RunFolder(const fs::path& path, const std::string& resolved_config)
    : path_(fs::absolute(path)), existed_(existing_ancestor(path_)) {
  if (const auto problem = run_folder_problem(path_)) throw InputError("run.dir: " + *problem);
  bool claimed = false;
  try {
    fs::create_directories(path_);
    AppendFile claim(config());
    claimed = true;
    claim.append(resolved_config);
    fs::create_directory(log().parent_path());
  } catch (const std::system_error& error) {
    if (claimed) {
      discard();
    } else if (error.code() != std::errc::file_exists) {
      remove_made_folders();
    }
    throw InputError("run.dir: " + std::string(error.what()) + "; choose another folder with run.dir=PATH");
  }
}

void RunFolder::discard() const {
  std::error_code ignored;
  for (const fs::path& made : {metrics(), samples(), log(), log().parent_path(), config()}) fs::remove(made, ignored);
  remove_made_folders();
}

void RunFolder::remove_made_folders() const {
  for (fs::path made = path_; made != existed_ && made.has_relative_path(); made = made.parent_path()) {
    ::rmdir(made.c_str());
  }
}

}  // namespace troupe
