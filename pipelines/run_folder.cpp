#include "pipelines/run_folder.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>
#include <vector>

#include "engines/support/error.h"
#include "engines/support/files.h"
#include "pipelines/checkpoints/manifest.h"
#include "pipelines/event_file.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr const char* remedy = "choose another with run.dir=PATH";

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

/// The logs of a launch that failed do not count, so that its command works again.
bool is_vacant(const fs::path& path) {
  return std::ranges::all_of(entries_of(path), [](const fs::path& entry) {
    return entry.filename() == run_lock_file || (entry.filename() == "logs" && fs::is_directory(entry));
  });
}

bool is_absent_or_empty(const fs::path& path) {
  std::error_code error;
  return fs::is_empty(path, error) || error == std::errc::no_such_file_or_directory;
}

std::optional<std::string> access_problem(const fs::path& path) {
  const fs::path existing = existing_ancestor(path);
  std::error_code ignored;
  if (!fs::is_directory(existing, ignored)) return existing.string() + " exists and is not a folder; " + remedy;
  const int needed = W_OK | X_OK | (existing == fs::absolute(path) ? R_OK : 0);
  if (::access(existing.c_str(), needed) == 0) return std::nullopt;
  return existing.string() + " cannot be written to (" + std::generic_category().message(errno) + "); " + remedy;
}

void refuse_if(const std::optional<std::string>& problem) {
  if (problem) throw InputError("run.dir: " + *problem);
}

}  // namespace

fs::path existing_ancestor(fs::path path) {
  std::error_code ignored;
  path = fs::absolute(path);
  while (path.has_relative_path() && !fs::exists(fs::symlink_status(path, ignored))) path = path.parent_path();
  return path;
}

bool holds_run(const fs::path& path) {
  const auto exists = [](const fs::path& file) { return ::access(file.c_str(), F_OK) == 0; };
  std::ifstream config(path / run_config_file);
  std::string heading;
  std::getline(config, heading);
  return heading.starts_with("# Resolved by Troupe") || exists(path / run_lock_file) ||
         std::ranges::any_of(entries_of(path / run_checkpoints_folder), [&](const fs::path& checkpoint) {
           return exists(checkpoint / manifest_file) && exists(checkpoint / "loop.json");
         });
}

std::optional<std::string> run_folder_problem(const fs::path& path) {
  if (auto problem = access_problem(path)) return problem;
  if (is_vacant(path)) return std::nullopt;
  const std::string start = path.string() + " already exists and is not empty, and a run is never overwritten; ";
  return start + (holds_run(path) ? "go on with --resume, " : "") + remedy + ", or move it away";
}

std::optional<std::string> resume_folder_problem(const fs::path& path) {
  if (auto problem = access_problem(path)) return problem;
  if (is_vacant(path) || holds_run(path)) return std::nullopt;
  return path.string() + " is not empty, and holds no run of Troupe to resume; " + remedy;
}

RunFolder::RunFolder(const fs::path& path, const std::string& resolved_config, const ResumeCheck& check_resume)
    : path_(fs::absolute(path)), existed_(existing_ancestor(path_)) {
  // A live run is named as such, with or without --resume.
  refuse_if(check_resume || !run_lock_holder(path_).empty() ? resume_folder_problem(path_) : run_folder_problem(path_));
  bool claimed = false;
  try {
    fs::create_directories(path_);
    lock_.emplace(path_);
    resumed_ = !is_vacant(path_);
    if (resumed_ && !check_resume) refuse_if(run_folder_problem(path_));
    if (resumed_) check_resume(*this);
    claimed = true;
    lock_->sign();
    write_file(config(), resolved_config);
    fs::create_directory(logs());
  } catch (const std::system_error& error) {
    if (claimed) {
      discard();
    } else {
      remove_made_folders();
    }
    throw InputError("run.dir: " + std::string(error.what()) + "; " + remedy);
  }
}

void RunFolder::discard() {
  if (resumed_ || !is_absent_or_empty(metrics()) || !is_absent_or_empty(checkpoints())) return;
  std::error_code ignored;
  bool nodes_logged = false;
  for (const fs::path& file : entries_of(logs())) {
    if (file == log() || file.extension() != ".log") continue;
    if (is_absent_or_empty(file)) {
      fs::remove(file, ignored);
    } else {
      nodes_logged = true;
    }
  }
  if (!nodes_logged) fs::remove(log(), ignored);
  for (const fs::path& file : event_files_in(tensorboard())) fs::remove(file, ignored);
  for (const fs::path& made : {metrics(), samples(), keys(), logs(), tensorboard(), checkpoints(), config()}) {
    fs::remove(made, ignored);
  }
  lock_.reset();
  remove_made_folders();
}

void RunFolder::remove_made_folders() const {
  for (fs::path made = path_; made != existed_ && made.has_relative_path(); made = made.parent_path()) {
    ::rmdir(made.c_str());
  }
}

}  // namespace troupe
