#include "pipelines/run_folder/run_folder.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>
#include <vector>

#include "engines/support/error.h"
#include "engines/support/files.h"
#include "pipelines/run_folder/event_file.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr const char* remedy = "choose another with run.dir=PATH";
constexpr const char* evals_folder = "evals";

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

/// Ignores the files of a launch that failed or is queued, and those of `troupe eval`, so that the same config can
/// still train here.
bool is_vacant(const fs::path& path) {
  return std::ranges::all_of(entries_of(path), [](const fs::path& entry) {
    const fs::path name = entry.filename();
    if (name == "logs" || name == evals_folder) return fs::is_directory(entry);
    return name == run_lock_file || name == run_overrides_file || name == run_commits_file || name == eval_samples_file;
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

fs::path new_eval_folder(const fs::path& folder) {
  for (int number = 1;; ++number) {
    fs::path made = folder / evals_folder / std::to_string(number);
    if (fs::create_directories(made)) return made;
  }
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

bool holds_server(const fs::path& path) {
  std::ifstream config(path / run_config_file);
  for (std::string line; std::getline(config, line);) {
    if (line == "  kind: serve") return true;
  }
  return false;
}

std::optional<std::string> run_folder_problem(const fs::path& path) {
  if (auto problem = access_problem(path)) return problem;
  if (is_vacant(path)) return std::nullopt;
  if (holds_server(path)) return path.string() + " holds a server's models, which troupe serve goes on with; " + remedy;
  const std::string start = path.string() + " already exists and is not empty, and a run is never overwritten; ";
  return start + (holds_run(path) ? "go on with --resume, " : "") + remedy + ", or move it away";
}

std::optional<std::string> resume_folder_problem(const fs::path& path) {
  if (auto problem = access_problem(path)) return problem;
  if (is_vacant(path) || holds_run(path)) return std::nullopt;
  return path.string() + " is not empty, and holds no run of Troupe to resume; " + remedy;
}

RunFolder::RunFolder(const fs::path& path, const std::string& resolved_config, const ResumeCheck& check_resume)
    : name_(fs::absolute(path)), existed_(existing_ancestor(name_)) {
  // A live run is named as such, with or without --resume.
  refuse_if(check_resume || !run_lock_holder(name_).empty() ? resume_folder_problem(name_) : run_folder_problem(name_));
  bool claimed = false;
  try {
    fs::create_directories(name_);
    path_ = open_.emplace(name_).path();
    lock_.emplace(path_);
    resumed_ = !is_vacant(path_);
    if (resumed_ && !check_resume) refuse_if(run_folder_problem(name_));
    if (resumed_) check_resume(*this);
    claimed = true;
    lock_->sign();
    if (!resumed_ && fs::exists(eval_samples())) fs::rename(eval_samples(), new_eval_folder(path_) / eval_samples_file);
    write_private_file(config(), resolved_config);
    write_private_file(path_ / run_launch_file, resolved_config);
    fs::create_directory(logs());
  } catch (const std::system_error& error) {
    const std::string problem = with_real_paths(error.what());
    if (claimed) {
      discard();
    } else {
      remove_made_folders();
    }
    throw InputError("run.dir: " + problem + "; " + remedy);
  } catch (const InputError& error) {
    throw InputError(with_real_paths(error.what()));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(with_real_paths(error.what()));
  }
}

void RunFolder::discard() {
  const std::array records{metrics(), samples(), checkpoints(), rolled_back()};
  if (resumed_ || !std::ranges::all_of(records, is_absent_or_empty)) return;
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
  for (const fs::path& made :
       {metrics(), samples(), eval_samples(), keys(), logs(), tensorboard(), checkpoints(), config(),
        path_ / run_launch_file, path_ / run_overrides_file, path_ / run_commits_file}) {
    fs::remove(made, ignored);
  }
  lock_.reset();
  remove_made_folders();
}

void RunFolder::remove_made_folders() const {
  if (open_ && location() != name_) return;
  for (fs::path made = name_; made != existed_ && made.has_relative_path(); made = made.parent_path()) {
    ::rmdir(made.c_str());
  }
}

}  // namespace troupe
