#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "engines/support/open_folder.h"
#include "pipelines/run_folder/run_lock.h"

namespace troupe {

inline constexpr const char* run_config_file = "config.yaml";
inline constexpr const char* run_checkpoints_folder = "checkpoints";
inline constexpr const char* manifest_file = "manifest.json";  ///< In each checkpoint.
inline constexpr const char* run_overrides_file = "overrides.yaml";
inline constexpr const char* run_commits_file = "commits.json";
inline constexpr const char* run_launch_file = ".launch.yaml";  ///< config.yaml as it was written.
inline constexpr const char* eval_samples_file = "eval_samples.jsonl";

/// Makes a folder under `folder`/evals for the samples of one `troupe eval`.
std::filesystem::path new_eval_folder(const std::filesystem::path& folder);

/// `path`, or the nearest folder above it that exists.
std::filesystem::path existing_ancestor(std::filesystem::path path);

/// Whether a run was started in `path`, however it ended.
bool holds_run(const std::filesystem::path& path);
/// Whether that run is one of `troupe serve`.
bool holds_server(const std::filesystem::path& path);

/// Why a new run cannot start in `path`, with the remedy.
std::optional<std::string> run_folder_problem(const std::filesystem::path& path);

/// The same for `--resume`, which also takes the folder of an earlier run.
std::optional<std::string> resume_folder_problem(const std::filesystem::path& path);

/// A folder that this run alone writes to, for as long as this lives. Its paths lead to the folder that was locked even
/// if that is moved, and hold only in this process: `with_real_paths` spells them for a user.
class RunFolder {
 public:
  using ResumeCheck = std::function<void(const RunFolder&)>;

  /// Locks a new or empty folder and writes its config.yaml. With `check_resume` it also takes an earlier run's folder,
  /// unless that check throws. Throws InputError, and then leaves everything as it was.
  RunFolder(const std::filesystem::path& path, const std::string& resolved_config,
            const ResumeCheck& check_resume = nullptr);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path location() const { return open_->location(); }
  [[nodiscard]] std::filesystem::path config() const { return path_ / run_config_file; }
  [[nodiscard]] std::filesystem::path metrics() const { return path_ / "metrics.jsonl"; }
  [[nodiscard]] std::filesystem::path samples() const { return path_ / "samples.jsonl"; }
  [[nodiscard]] std::filesystem::path eval_samples() const { return path_ / eval_samples_file; }
  [[nodiscard]] std::filesystem::path rolled_back() const { return path_ / "rolled-back"; }
  [[nodiscard]] std::filesystem::path logs() const { return path_ / "logs"; }
  [[nodiscard]] std::filesystem::path log() const { return logs() / "troupe.log"; }
  [[nodiscard]] std::filesystem::path model() const { return path_ / "model"; }
  [[nodiscard]] std::filesystem::path checkpoints() const { return path_ / run_checkpoints_folder; }
  [[nodiscard]] std::filesystem::path tensorboard() const { return path_ / "tensorboard"; }
  [[nodiscard]] std::filesystem::path keys() const { return path_ / "keys.json"; }

  /// Removes the files of a new run that trained and saved nothing, so that the same command works again, and unlocks
  /// the folder. Other people's files stay, and so do the logs if a node wrote any. Any other run is left alone.
  void discard();

 private:
  void remove_made_folders() const;

  std::filesystem::path name_;
  std::filesystem::path existed_;
  std::optional<OpenFolder> open_;
  std::filesystem::path path_;
  std::optional<RunLock> lock_;
  bool resumed_ = false;
};

}  // namespace troupe
